"""Under noise, each stage learns a rule that the test knows."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import pdmbrl
from pdmbrl.config.recipe import NetworkRecipe
from pdmbrl.models.world import Simulator, Spaces
from pdmbrl.stages.behaviour import Behaviour
from pdmbrl.stages.dynamics import Dynamics
from pdmbrl.stages.ending import Ending
from pdmbrl.stages.lengths import Lengths
from pdmbrl.stages.return_quantile import ReturnQuantile
from pdmbrl.stages.scales import Scales
from pdmbrl.stages.shared.tabulating import tabulated
from pdmbrl.stages.start import Start
from pdmbrl.stages.whitening import Whitening
from tests.made_tasks import CLIFF, START_PLACES, walk
from tests.references import seeded
from tests.stages.fitting import fit
from tests.stages.made_logs import habits

NATURAL = NetworkRecipe(1.0, (16, 16), 120, 0.1, 16, 0.1, optimiser="natural")
SURVEY = [Lengths(None, 1, 1), Scales(1), Whitening(1)]
ENDING = Ending(NetworkRecipe(1.0, (16, 16), 200, 0.1, 16, 0.05, normalise=False, clip_norm=2.0))


@pytest.fixture(scope="module")
def world() -> Simulator:
    start, dynamics = Start(NetworkRecipe(1.0, (), 150, 0.2, 1, 0.05)), Dynamics(replace(NATURAL, members=2))
    return fit([*SURVEY, start, ENDING, dynamics], walk(1000)).release.simulator


def test_dynamics_and_reward(world: Simulator) -> None:
    fresh = walk(50, seed=1)
    step = world.step(torch.tensor(fresh.observations), torch.tensor(fresh.actions), seeded())
    assert np.abs(step.next_observations.numpy() - fresh.next_observations)[:, 0].mean() < 0.02
    assert np.abs(step.rewards.numpy() - fresh.rewards).mean() < 0.1


def test_starts_keep_their_two_places(world: Simulator) -> None:
    starts = world.reset(2000, seeded())
    shares = [float(((starts[:, 0] - place).abs() < 0.2).float().mean()) for place in START_PLACES]
    assert shares == pytest.approx([0.5, 0.5], abs=0.15)
    assert float(starts[:, 1].std()) == pytest.approx(1, abs=0.25)


def test_episodes_terminate_past_the_cliff_and_not_before(world: Simulator) -> None:
    def ending(position: float) -> float:
        observations = torch.randn(500, 2, generator=seeded())
        observations[:, 0] = position - 0.15
        return float(world.step(observations, torch.full((500, 1), 0.5), seeded()).terminated.float().mean())

    assert max(ending(position) for position in (-2.0, 0.0, CLIFF - 0.5)) < 0.02
    assert ending(CLIFF + 0.2) > 0.7


@pytest.mark.parametrize(
    ("length", "horizon", "rows"), [(3, None, 8), (40, None, 40), (40, 1000, 40), (90, 5, 64)]
)
def test_a_unit_gives_as_many_rows_as_an_episode_has_whatever_the_horizon(length, horizon, rows) -> None:
    data = walk(300, length)
    data = replace(data, offsets=np.append(np.arange(0, data.steps, length), data.steps))
    parts = fit([Lengths(horizon)], data)
    assert (parts.release.simulator.horizon, parts.rows(64)) == (horizon or length, rows)


def test_keep_clones_only_the_best_episodes() -> None:
    data = walk(1000, horizon=2)
    data = replace(data, rewards=data.actions[:, 0])
    observations = torch.tensor(data.observations[data.offsets[:-1]])
    for better, action in (([], np.median(data.actions)), ([ReturnQuantile(0.3)], 0.6)):
        behaviour = fit(
            [Lengths(), Scales(1), *better, Behaviour(replace(NATURAL, rounds=60))], data
        ).release.behaviour
        assert float(behaviour.actions(observations).mean()) == pytest.approx(action, abs=0.12)


def test_data_without_terminations_gets_no_model_of_endings() -> None:
    data = walk(300)
    assert (
        fit([*SURVEY, ENDING], replace(data, terminated=np.zeros(data.steps, bool))).release.simulator.ending
        is None
    )


@pytest.mark.parametrize("total", [100, 10**9], ids=["in a table", "too many for one"])
def test_examples_are_those_of_the_rows_that_are_drawn(total) -> None:
    def encode(rows):
        places = torch.from_numpy(rows).float()[..., None]
        return places * torch.ones(3), -places * torch.arange(2)

    rows = np.random.default_rng(0).integers(100, size=(4, 6))
    torch.testing.assert_close(tabulated(encode, total)(rows), encode(rows))


def cloned(logs):
    clone = Behaviour(replace(NATURAL, rounds=200, sampling_rate=0.15, batch_size=32), mixture_share=1.0)
    stages = [Lengths(), Scales(1), Whitening(1, False), clone]
    return fit(stages, pdmbrl.load_trajectories(logs), Spaces(3, (-2.0,), (2.0,))).release.behaviour


@pytest.mark.parametrize(
    ("behaviours", "slope"),
    [
        (([-1.2, 0, 1.2], [0, 1, 2], [0, 0, 0]), 1.2),
        (([-1.2, 0, 1.2], [2, 0, 2], [0, 0, 0.6]), -1.2),
        (([-1.2, 1.2], [0.3, 1], [0.4, 0], 0.0), 1.2),
        (([0.5], [1], [0]), 0.5),
    ],
    ids=[
        "the best of three",
        "of two good ones, that which can be cloned",
        "returns that tie",
        "one behaviour",
    ],
)
def test_mixed_logs_give_a_clone_of_one_good_behaviour(behaviours, slope) -> None:
    behaviour, seen = cloned(habits(*behaviours)), 2 * torch.rand(200, 3, generator=seeded()) - 1
    assert (behaviour.actions(seen)[:, 0] - slope * seen[:, 0]).abs().mean() < 0.15
    assert behaviour.is_mixed == (len(behaviours[0]) > 1)


def test_mixed_logs_in_which_no_unit_counts_as_good_are_cloned_all_the_same(monkeypatch) -> None:
    monkeypatch.setattr("pdmbrl.stages.shared.mixture.RETURN_SPAN", (50.0, 60.0))
    assert cloned(habits([-1.2, 1.2], [0, 1], [0, 0])).is_mixed


@pytest.mark.parametrize("length", [6, 30])
def test_the_chance_of_random_actions_is_not_taken_for_behaviours(length) -> None:
    rng = np.random.default_rng(0)
    seen, actions = rng.normal(size=(2000, length + 1, 3)), rng.uniform(-2, 2, (2000, length, 1))
    behaviour = cloned({"observations": seen, "actions": actions, "rewards": actions[..., 0]})
    assert not behaviour.is_mixed
    assert abs(float(behaviour.actions(torch.tensor(seen[:, 0]).float()).mean())) < 0.25


def test_units_that_keep_to_their_own_states_are_not_taken_for_behaviours() -> None:
    rng = np.random.default_rng(0)
    seen = rng.uniform(-1, 1, (1000, 1, 3)) + 0.1 * rng.normal(size=(1000, 41, 3))
    actions = np.sin(2 * seen[:, :-1, :1]) + 0.02 * rng.normal(size=(1000, 40, 1))
    behaviour = cloned({"observations": seen, "actions": actions, "rewards": seen[:, :-1, 0]})
    assert not behaviour.is_mixed
    assert np.abs(behaviour.actions(torch.tensor(seen[:, 0]).float()).numpy() - actions[:, 0]).mean() < 0.15
