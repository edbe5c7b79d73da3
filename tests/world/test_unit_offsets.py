import torch

from pdmbrl.models.world import Spaces, WorldModel
from pdmbrl.world.examples import dynamics_gradient


def test_a_units_own_offset_is_taken_off_its_errors_and_off_no_other_units():
    world, generator = WorldModel(Spaces(2, (-1.0,), (1.0,)), 100), torch.Generator().manual_seed(0)
    wobble = 0.1 * torch.randn(4, 50, 3, generator=generator)
    wobble -= wobble.mean(1, keepdim=True)
    offsets = torch.tensor([0.0, 0.5, -1.0, 2.0]).view(4, 1, 1)
    gradient = dynamics_gradient(world, "huber", 3.0, unit_share=0.75)(
        torch.zeros(2, 4, 50, 6), wobble + offsets
    )
    torch.testing.assert_close(gradient[0, ..., :3], -(wobble + 0.25 * offsets))
