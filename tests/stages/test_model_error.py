"""The measured error, against a model whose true error the test sets."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from pdmbrl.config.recipe import NetworkRecipe
from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.models import dynamics
from pdmbrl.models.model_error import ModelError
from pdmbrl.models.rebuilding import network_part
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.stages.dynamics import Dynamics
from pdmbrl.stages.lengths import Lengths
from pdmbrl.stages.model_error import MeasuredError
from pdmbrl.stages.shared.records import Records
from pdmbrl.stages.shared.rows import held_out_rows
from pdmbrl.stages.stage import Stage
from tests.stages.fitting import fit

OFFSETS = (0.02, -0.1, 0.05)


def pushes(episodes: int, length: int, seed: int = 0) -> Trajectories:
    """Both observations move by the action, which is the reward too."""
    rng, steps = np.random.default_rng(seed), episodes * length
    observations = rng.normal(size=(steps, 2)).astype(np.float32)
    actions = rng.uniform(-1, 1, (steps, 1)).astype(np.float32)
    ends = np.ones(steps, bool), np.zeros(steps, bool), np.arange(0, steps + 1, length)
    return Trajectories(observations, actions, actions[:, 0], observations + actions, *ends)


@dataclass(frozen=True)
class Biased(Stage, gives="dynamics"):
    """Off by `OFFSETS`, and by as much of the action's effect as it does not know."""

    known: float

    def requests(self):
        return []

    def fit(self, gate, earlier):
        network = EnsembleMLP(1, (3, 6))
        ((weights, biases),) = network.layers(network.weights)
        weights[0, 2, :3], biases[0, 0, :3] = self.known, torch.tensor(OFFSETS)
        return network_part(dynamics.Dynamics(network))


def measured(
    data: Trajectories, noise_multiplier: float, known: float = 1.0, seed: int = 0
) -> ModelError | None:
    stages = [Lengths(1000, 0), Biased(known), MeasuredError()]
    return fit(stages, data, noise=noise_multiplier, seed=seed).release.findings.error


@pytest.mark.parametrize("length", [1, 7, 200])
def test_each_columns_error_is_found_however_short_the_episodes(length: int) -> None:
    error = measured(pushes(40_000 // length, length), noise_multiplier=0.01)
    np.testing.assert_allclose(error.columns, np.abs(OFFSETS), rtol=0.03)


def test_the_action_gain_tells_a_model_that_knows_the_action_from_one_that_does_not() -> None:
    data = pushes(200, 400)
    assert measured(data, 0.01, known=0.0).action_gain == pytest.approx(1.0, abs=0.01)
    # Without the action the error is E|a| = 1/2, and with it half of that. The offsets add little.
    assert measured(data, 0.01, known=0.5).action_gain == pytest.approx(2.0, rel=0.05)


def test_the_stated_noise_is_the_real_one() -> None:
    errors = [measured(pushes(300, 20), 4.0, known=0.5, seed=seed) for seed in range(60)]
    stated = np.mean([error.column_noise for error in errors])
    assert np.std([error.columns[1] for error in errors]) == pytest.approx(stated, rel=0.3)
    stated = np.mean([error.action_gain_noise for error in errors])
    assert np.std(np.log2([error.action_gain for error in errors])) == pytest.approx(stated, rel=0.3)


def test_no_figure_is_given_where_nothing_is_held_out() -> None:
    assert measured(replace(pushes(300, 2), has_next=np.zeros(600, bool)), 1.0) is None


@pytest.mark.parametrize("length", [1, 4, 40])
def test_under_heavy_noise_the_stated_margin_still_holds_the_error(length: int) -> None:
    data = pushes(1000, length)
    errors = [error for seed in range(40) if (error := measured(data, 15.0, known=0.0, seed=seed))]
    # With the action unknown, the error is E|a| = 1/2.
    assert len(errors) > 20
    assert np.mean([error.mean + 2 * error.mean_noise < 0.5 for error in errors]) < 0.25


def test_the_dynamics_learn_nothing_from_a_held_out_row() -> None:
    data = pushes(50, 45)
    held_out = held_out_rows(Records(data))
    assert held_out.mean() == pytest.approx(1 / 20, rel=0.15)

    def weights(logs: Trajectories, holds_out: bool) -> torch.Tensor:
        stage = Dynamics(NetworkRecipe(1.0, (), 3, 1.0, 64), holds_out=holds_out)
        return fit([Lengths(1000, 0), stage], logs)["dynamics"].tensors["network.weights"]

    other = replace(data, rewards=np.where(held_out, 5, data.rewards))
    assert [torch.equal(weights(data, holds), weights(other, holds)) for holds in (True, False)] == [
        True,
        False,
    ]


def test_no_episode_decides_which_rows_of_another_are_held_out() -> None:
    data = pushes(30, 33)
    columns = ("observations", "actions", "rewards", "next_observations", "has_next", "terminated")
    without_first = Trajectories(*(getattr(data, name)[33:] for name in columns), data.offsets[:-1])
    np.testing.assert_array_equal(held_out_rows(Records(without_first)), held_out_rows(Records(data))[33:])
