"""The clone, improved by what actions gained in logs whose effects are known."""

import numpy as np
import pytest
import torch

from pdmbrl.models.encoder import Encoder
from pdmbrl.models.improvement import Improvement
from pdmbrl.models.policy import Policy
from pdmbrl.models.prior import BehaviourPrior
from pdmbrl.stages.shared.regression import Inputs
from tests.made_effects import (
    BEST_OFFER_BY_PLACE,
    BEST_SIDE_BY_PLACE,
    PLACES,
    Draws,
    by_place,
    dosed,
    measured,
    mixed,
    offered,
)

# Away from 0, where the better action changes.
X = np.concatenate([np.linspace(-0.95, -0.5, 10), np.linspace(0.5, 0.95, 10)])


def improved(log, seed=0, **seen):
    """A row for each action, with the dose before the offer."""
    release = measured(log, seed=seed)
    world = release.simulator
    advice = Improvement.of(world.schema, release.findings["advantages"])
    policy = Policy(world.observations, world.actions, None, release.behaviour.clone, advice=advice)
    return policy.predict({"x": X} | seen)[0].astype(float).T


def test_a_dose_moves_to_the_side_that_gains_and_further_where_it_gains_more():
    (doses,) = improved(dosed())
    assert (doses * np.sign(X) > 0.15).all()
    assert (np.diff(doses) >= 0).all()


def test_the_usual_offer_gives_way_to_the_one_that_gains():
    (offers,) = improved(offered())
    np.testing.assert_array_equal(offers, 1 + np.sign(X))


def test_a_dose_and_an_offer_improve_together():
    doses, offers = improved(mixed())
    assert (doses * np.sign(X) < -0.15).all()
    np.testing.assert_array_equal(offers, 1 + np.sign(X))


def test_a_dose_that_costs_now_and_pays_a_step_later_is_raised():
    draws = Draws()
    dose = draws.doses()
    stock = np.column_stack([draws.doses()[:, 0], dose[:, :-1]])
    log = {"x": draws.x, "stock": stock, "dose": dose, "reward": 3 * stock - 0.5 * dose + draws.luck()}
    assert (improved(log, stock=0.0) > 0.15).all()


@pytest.mark.parametrize("is_paid_at_the_end", [False, True])
def test_a_payment_at_a_termination_is_not_discounted(is_paid_at_the_end):
    log = dosed()
    log["reward"][:, -1] += 10 * is_paid_at_the_end
    discount = measured(log).findings["advantages"].values["discount"]
    assert discount == 1 if is_paid_at_the_end else discount < 0.7


def test_logged_propensities_undo_a_hidden_cause_of_the_action_and_the_reward():
    """Offer 2 goes mostly to those who do well anyway, so it seems to gain 1.2 where it loses 0.6."""
    draws = Draws(3000)
    is_well, chances = draws.among(2), np.array([[0.8, 0.0, 0.2], [0.2, 0.0, 0.8]])
    offer = np.where(is_well, draws.among(3, chances[1]), draws.among(3, chances[0]))
    log = {"x": draws.x, "offer": offer, "reward": 3 * is_well - 0.3 * offer + draws.luck()}
    assert (improved(log) == 2).all()
    assert (improved(log | {"chance": chances[is_well, offer]}) == 0).all()


def test_each_value_of_a_large_category_gets_its_own_best_actions():
    doses, offers = improved(by_place(), x=0.0, place=np.arange(PLACES))
    np.testing.assert_array_equal(offers, BEST_OFFER_BY_PLACE)
    np.testing.assert_array_equal(np.sign(doses), BEST_SIDE_BY_PLACE)


def test_what_differs_among_the_places_that_count_as_other_does_not_pass_for_an_effect():
    draws = Draws()
    is_other, is_rich = draws.among(2) == 1, draws.among(2) == 1
    log = {
        "place": np.where(is_other, PLACES + is_rich, draws.among(PLACES)),
        "offer": np.where(is_other, 1 + is_rich, draws.among(3, (0.2, 0.6, 0.2))),
        "reward": 3.0 * (is_other & is_rich) + draws.luck(),
    }
    release = measured(log)
    advice, encoder = (
        Improvement.of(release.simulator.schema, release.findings["advantages"]),
        release.simulator.observations,
    )
    advice.cell_effects.zero_()
    places = torch.arange(float(PLACES)).repeat(20)[:, None]
    sample = advice.sample(
        encoder, places, release.behaviour.choices(places), torch.Generator().manual_seed(0)
    )
    assert float(sample.gains.abs().mean()) < 0.05


@pytest.mark.parametrize("seed", range(3))
def test_where_no_action_matters_the_policy_keeps_to_the_usual_ones(seed):
    draws = Draws(seed=seed)
    log = {"x": draws.x, "dose": 0.4 * draws.x + draws.doses(), "offer": draws.among(3, (0.2, 0.6, 0.2))}
    log |= {"dose": log["dose"].clip(-1, 1), "reward": draws.x + draws.luck()}
    doses, offers = improved(log, seed)
    assert np.abs(doses - 0.4 * X).mean() < 0.15
    assert (offers == 1).all()


def test_an_action_that_the_state_decides_is_not_credited_with_the_states_reward():
    draws = Draws()
    log = {"x": draws.x, "dose": 0.5 * draws.x, "offer": 2 * (draws.x > 0), "reward": draws.x + draws.luck()}
    doses, offers = improved(log)
    assert np.abs(doses - 0.5 * X).max() < 0.1
    np.testing.assert_array_equal(offers, 1 + np.sign(X))


def test_a_hidden_trait_that_raises_both_dose_and_reward_is_not_taken_for_an_effect():
    draws = Draws()
    keenness = draws.rng.normal(size=(len(draws.x), 1))
    dose = (0.25 * keenness + draws.doses()).clip(-1, 1)
    (doses,) = improved({"x": draws.x, "dose": dose, "reward": 0.5 * keenness + draws.luck()})
    assert np.abs(doses).mean() < 0.1


def test_the_best_offer_is_not_made_where_the_logs_never_made_it():
    draws = Draws()
    offer = np.where(draws.x > 0, draws.among(3), draws.among(2))
    log = {"x": draws.x, "offer": offer, "reward": (offer == 2) + draws.luck()}
    (offers,) = improved(log)
    np.testing.assert_array_equal(offers == 2, X > 0)


def test_a_rare_offer_is_made_if_the_logs_tried_it_everywhere():
    draws = Draws()
    offer = draws.among(3, (0.92, 0.04, 0.04))
    assert (improved({"x": draws.x, "offer": offer, "reward": 2 * (offer == 2) + draws.luck()}) == 2).all()


def skilled(seed):
    """The best offer zigzags with `x`. It is made four times in five, and gains 1."""
    draws = Draws(seed=seed)
    best = zigzag(draws.x)
    offer = (best + draws.among(3, (0.8, 0.1, 0.1))) % 3
    return {"x": draws.x, "offer": offer, "reward": (offer == best) + draws.luck()}


def zigzag(x):
    return (6 * (x + 1)) // 1 % 3


@pytest.fixture
def exact_clone(monkeypatch):
    """Of `skilled`."""

    def forward(_, states, dtype=None):
        x = states[:, :1] * forward.encoder.scale[0] + forward.encoder.centre[0]
        return torch.where(zigzag(x) == torch.arange(3), 0.8, 0.1).log()

    encode = Encoder.forward

    def remembered(encoder, observations):
        forward.encoder = encoder
        return encode(encoder, observations)

    monkeypatch.setattr(Encoder, "forward", remembered)
    monkeypatch.setattr(BehaviourPrior, "forward", forward)


def drawn_offers(release):
    world, generator = release.simulator, torch.Generator().manual_seed(0)
    x = 2 * torch.rand(4000, 1, generator=generator) - 1
    advice = Improvement.of(world.schema, release.findings["advantages"])
    sample = advice.sample(world.observations, x, release.behaviour.choices(x), generator)
    return sample.choices.argmax(1) == zigzag(x[:, 0]), sample.gains


def test_the_worth_of_a_skilled_preference_needs_none_of_the_regressions_coefficients(
    exact_clone, monkeypatch
):
    monkeypatch.setattr("pdmbrl.stages.shared.effects._borne_out", lambda *_: 0.0)
    is_usual, gains = drawn_offers(measured(skilled(0)))
    assert float(gains[is_usual].mean() - gains[~is_usual].mean()) == pytest.approx(1.0, abs=0.2)


def test_doses_that_are_the_best_already_stay():
    draws = Draws()
    dose = (0.4 * draws.x + draws.doses()).clip(-1, 1)
    (doses,) = improved(
        {"x": draws.x, "dose": dose, "reward": draws.luck() - 2 * (dose - 0.4 * draws.x) ** 2}
    )
    assert np.abs(doses - 0.4 * X).mean() < 0.1


def test_a_calibration_that_diverges_moves_no_action(monkeypatch):
    descend, draws, stray = Inputs.descend, Draws(), np.float32([3, 0, 0, 3])
    monkeypatch.setattr(Inputs, "descend", lambda *given, **named: descend(*given, **named) + stray)
    dose, offer = (0.4 * draws.x + draws.doses()).clip(-1, 1), draws.among(3, (0.2, 0.6, 0.2))
    doses, offers = improved({"x": draws.x, "dose": dose, "offer": offer, "reward": draws.luck()})
    assert (offers == 1).all()
    assert np.abs(doses - 0.4 * X).mean() < 0.15


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_rewards_unit_does_not_matter(scale):
    log = mixed()
    np.testing.assert_allclose(improved(log | {"reward": scale * log["reward"]}), improved(log), atol=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_units_that_the_noise_hides_show_nothing(seed):
    assert not measured(mixed(10), epsilon=1.0, seed=seed).findings["advantages"].tensors


@pytest.mark.parametrize("cost", [0.0, 100.0])
def test_rare_large_costs_are_measured_as_outlying_and_nothing_else_is(cost):
    log = dosed(6000)
    losses = cost * (np.random.default_rng(5).random(log["reward"].shape) < 0.02)
    found = measured(log | {"reward": log["reward"] - losses}).findings["advantages"].values["outlying"]
    assert 0.5 * losses.sum(1).mean() <= found <= 1.1 * losses.sum(1).mean() + 0.05
