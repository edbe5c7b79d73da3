"""The written-out gradients are autograd's."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from pdmbrl.models import dynamics, prior
from pdmbrl.models.categories import Categories
from pdmbrl.models.encoder import Encoder
from pdmbrl.models.episodes import COMPONENTS, start_gradient
from pdmbrl.models.scalers import ActionBox
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.tasks.schema import Column, Schema
from tests.references import seeded


def autograd(loss: Callable[[Tensor], Tensor], outputs: Tensor) -> Tensor:
    outputs = outputs.clone().requires_grad_()
    return torch.autograd.grad(loss(outputs).sum(), outputs)[0]


def example(outputs: int, targets: int) -> tuple[Tensor, Tensor]:
    generator = seeded()
    return (
        torch.randn(2, 3, 50, outputs, generator=generator, dtype=torch.float64),
        torch.randn(3, 50, targets, generator=generator, dtype=torch.float64),
    )


def test_likelihood() -> None:
    outputs, targets = example(8, 4)

    def loss(outputs: Tensor) -> Tensor:
        means, raw = outputs.chunk(2, -1)
        normal = torch.distributions.Normal(means, (dynamics.log_variance(raw) / 2).exp())
        return -normal.log_prob(targets).mean(-1)

    expected = autograd(loss, outputs)
    torch.testing.assert_close(dynamics.likelihood_gradient(outputs, targets), expected)


def test_huber_fits_means_and_moves_variances_the_way_the_likelihood_does() -> None:
    outputs, targets = example(8, 4)
    by_mean, by_variance = dynamics.huber_gradient(outputs.clone(), targets).chunk(2, -1)
    scales = dynamics.gaussians(outputs.clone())[1].clamp(max=1) + 0.1
    expected = autograd(
        lambda means: (
            scales / 2 * functional.huber_loss(means / scales, targets / scales + 0 * means, "none", 2.5)
        ),
        outputs[..., :4],
    )
    torch.testing.assert_close(by_mean, expected)
    assert torch.equal(by_variance.sign(), dynamics.likelihood_gradient(outputs, targets)[..., 4:].sign())
    assert by_variance.abs().max() < by_mean.abs().max()


def test_a_rare_reward_is_fitted_at_its_mean() -> None:
    rewards = (torch.arange(1000) < 30).float()[:, None]
    targets, outputs = (rewards - rewards.mean()) / rewards.std(), torch.tensor([1.0, 0.0])
    for _ in range(400):
        outputs -= 0.2 * dynamics.huber_gradient(outputs.repeat(1000, 1), targets, True).mean(0)
    # Their median is at -0.18.
    assert abs(outputs[0]) < 0.12


def test_cloning() -> None:
    outputs, targets = example(4, 4)
    actions = (outputs[0] + 0.2 * targets).tanh()

    def loss(found):
        squashed = found.tanh()
        slopes = 1 - squashed.detach() ** 2
        misfit = functional.huber_loss(squashed, actions.expand_as(found), "none", 0.1)
        return misfit * (slopes + 0.02).sqrt() / slopes

    expected = autograd(loss, outputs)
    torch.testing.assert_close(prior.cloning_gradient(outputs, actions), expected, atol=1e-4, rtol=1e-3)


def test_a_clone_stuck_at_the_wrong_bound_is_pulled_back() -> None:
    outputs = torch.tensor([[[[30.0, -30.0]]]])
    pull = prior.cloning_gradient(outputs, torch.tensor([[[-1.0, 1.0]]])).flatten()
    assert pull[0] > 0.01 > -0.01 > pull[1]


def test_the_categories_gradient_is_that_of_the_cross_entropy() -> None:
    columns = tuple(Column(name=f"c{n}", kind="category", values=tuple(range(n))) for n in (3, 5))
    schema = Schema(observations=columns, actions=(Column(name="a"),))
    encoder, categories = Encoder(schema, ActionBox([0], [1])), Categories(schema.category_slots)
    categories.frequencies.normal_(generator=seeded())
    outputs = example(10, 1)[0].float()
    places, reached = torch.randint(4, (2, 3, 50, 2), generator=seeded(1))
    is_known = torch.rand(reached.shape, generator=seeded(2)) < 0.8

    def loss(outputs: Tensor) -> Tensor:
        total = 0
        for index, own in enumerate(outputs.split([4, 6], -1)):
            logits = own[..., :-1] @ encoder.table(index).T + categories.frequencies[encoder.slots[index]]
            logits = logits + 3 * own[..., -1:] * functional.one_hot(places[..., index], logits.shape[-1])
            taken = functional.one_hot(reached[..., index], logits.shape[-1]) * is_known[..., index, None]
            total = total - (taken * logits.log_softmax(-1)).sum()
        return total

    expected = autograd(loss, outputs)
    # The bonus for staying is stepped by its own gradient, without its gain.
    expected[..., [3, 9]] /= 3
    found = categories.gradient(encoder, outputs, places, reached.float().where(is_known, torch.nan))
    torch.testing.assert_close(found, expected)


def test_the_start_gradient_is_that_of_a_mixtures_likelihood() -> None:
    outputs, states = example(COMPONENTS * 5, 2)
    outputs[..., 4] = -6

    def loss(outputs: Tensor) -> Tensor:
        parts, distributions = outputs.unflatten(-1, (COMPONENTS, 5)), torch.distributions
        normals = distributions.Normal(parts[..., 1:3], parts[..., 3:].clamp(min=-5).exp())
        weights = distributions.Categorical(logits=parts[..., 0])
        return -distributions.MixtureSameFamily(weights, distributions.Independent(normals, 1)).log_prob(
            states
        )

    expected = autograd(loss, outputs)
    torch.testing.assert_close(start_gradient(outputs, states), expected)


def test_a_discrete_clone_learns_most_from_close_calls_and_still_aims_at_the_logged_chances() -> None:
    clone = prior.BehaviourPrior(EnsembleMLP(1, (1, 3)), [3])
    chances = torch.tensor([[0.45, 0.45, 0.1], [0.9, 0.05, 0.05]])
    # One unit for each action that might be taken, with both rows.
    taken = (2 * torch.eye(3) - 1)[:, None].expand(-1, 2, -1)
    gradients = clone.gradient(chances.log().expand(1, 3, -1, -1).clone(), taken)[0]
    close, clear = gradients[2].norm(dim=1)
    assert close > 10 * clear
    torch.testing.assert_close((chances.T[..., None] * gradients).sum(0), torch.zeros(2, 3))
