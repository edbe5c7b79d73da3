import pytest
import torch

from pdmbrl.nets.adam import Adam
from tests.references import seeded


@pytest.mark.parametrize(("betas", "weight_decay"), [((0.9, 0.999), 0.0), ((0.8, 0.99), 0.05)])
def test_it_steps_as_torch_optim_does(betas: tuple[float, float], weight_decay: float) -> None:
    generator = seeded()
    ours = torch.randn(37, generator=generator)
    theirs = ours.clone().requires_grad_()
    adam = Adam(ours, betas)
    reference = torch.optim.AdamW([theirs], betas=betas, weight_decay=weight_decay, foreach=False)
    for step in range(30):
        theirs.grad = torch.randn(37, generator=generator)
        reference.param_groups[0]["lr"] = rate = 0.1 / (1 + step)
        adam.step(theirs.grad.clone(), rate, weight_decay)
        reference.step()
    torch.testing.assert_close(ours, theirs.detach())
