"""Under noise, each part of a world model learns a rule that the test knows."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from pdmbrl.config.recipe import NetworkRecipe, WorldRecipe
from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.models.world import Spaces, WorldModel
from pdmbrl.privacy.plans import GaussianPlan
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.world import records
from pdmbrl.world.fitting import WorldFitter, requests
from tests.made_tasks import CLIFF, START_PLACES, walk
from tests.references import seeded

NATURAL = NetworkRecipe(1.0, (16, 16), 120, 0.1, 16, 0.1, optimiser="natural")
RECIPE = WorldRecipe(
    statistics_share=1.0,
    whitening_share=1.0,
    model=replace(NATURAL, members=2),
    prior=replace(NATURAL, keep=0.3, rounds=60),
    start=NetworkRecipe(1.0, (), 150, 0.2, 1, 0.05),
    termination=NetworkRecipe(1.0, (16, 16), 200, 0.1, 16, 0.05),
)


def fit(data: Trajectories, recipe: WorldRecipe) -> WorldModel:
    plans = {
        request.name: GaussianPlan(request.name, "trajectory", 2.0, request.sampling_rate, request.rounds)
        for request in requests(recipe)
    }
    fitter = WorldFitter(recipe, plans, data.episodes, Randomness(0))
    return fitter.fit(records.Records(data), fitter.initial_world(Spaces(2, (-1.0,), (1.0,))))


@pytest.fixture(scope="module")
def world() -> WorldModel:
    return fit(walk(1000), RECIPE)


def test_dynamics_and_reward(world: WorldModel) -> None:
    fresh = walk(50, seed=1)
    step = world.step(torch.tensor(fresh.observations), torch.tensor(fresh.actions), seeded())
    assert np.abs(step.next_observations.numpy() - fresh.next_observations)[:, 0].mean() < 0.02
    assert np.abs(step.rewards.numpy() - fresh.rewards).mean() < 0.1


def test_starts_keep_their_two_places(world: WorldModel) -> None:
    starts = world.reset(2000, seeded())
    shares = [float(((starts[:, 0] - place).abs() < 0.2).float().mean()) for place in START_PLACES]
    assert shares == pytest.approx([0.5, 0.5], abs=0.1)
    assert float(starts[:, 1].std()) == pytest.approx(1, abs=0.25)


def test_episodes_terminate_past_the_cliff_and_not_before(world: WorldModel) -> None:
    def ending(position: float) -> float:
        observations = torch.randn(500, 2, generator=seeded())
        observations[:, 0] = position - 0.15
        return float(world.step(observations, torch.full((500, 1), 0.5), seeded()).terminated.float().mean())

    assert max(ending(position) for position in (-2.0, 0.0, CLIFF - 0.3)) < 0.01
    assert ending(CLIFF + 0.2) > 0.8


def test_the_episode_length(world: WorldModel) -> None:
    assert world.horizon == 20


def test_keep_clones_only_the_best_episodes() -> None:
    data = walk(1000, horizon=2)
    data = replace(data, rewards=data.actions[:, 0])
    observations = torch.tensor(data.observations[data.offsets[:-1]])
    for keep, action in ((1.0, np.median(data.actions)), (0.3, 0.6)):
        recipe = WorldRecipe(1.0, 0.0, None, replace(NATURAL, keep=keep, rounds=60), horizon=2)
        assert float(fit(data, recipe).prior_actions(observations).mean()) == pytest.approx(action, abs=0.12)


def test_data_without_terminations_gets_no_termination_model() -> None:
    data = walk(300)
    recipe = replace(RECIPE, model=None, prior=None, start=None)
    assert fit(replace(data, terminated=np.zeros(data.steps, bool)), recipe).termination is None


def test_data_too_large_for_a_table_gives_the_same_examples(
    world: WorldModel, monkeypatch: pytest.MonkeyPatch
) -> None:
    data, rows = records.Records(walk(20)), np.random.default_rng(0).integers(100, size=(4, 6))
    tabulated = data.transitions(world)(rows), data.decisions(world)(rows)
    monkeypatch.setattr(records, "_TABLE_BYTES", 0)
    torch.testing.assert_close((data.transitions(world)(rows), data.decisions(world)(rows)), tabulated)
