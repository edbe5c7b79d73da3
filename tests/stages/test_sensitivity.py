"""With an owner column, the owner is the unit of every mechanism of every stage."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
import torch

from pdmbrl.config.recipe import NetworkRecipe
from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.models.parts import flattened
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.stages.behaviour import Behaviour
from pdmbrl.stages.category_codes import CategoryCodes
from pdmbrl.stages.columns import Columns
from pdmbrl.stages.dynamics import Dynamics
from pdmbrl.stages.ending import Ending
from pdmbrl.stages.episode_totals import EpisodeTotals
from pdmbrl.stages.error_correlation import ErrorCorrelation
from pdmbrl.stages.lengths import Lengths
from pdmbrl.stages.model_error import MeasuredError
from pdmbrl.stages.return_quantile import ReturnQuantile
from pdmbrl.stages.runner import run_stages
from pdmbrl.stages.scales import Scales
from pdmbrl.stages.shared.records import Records
from pdmbrl.stages.stage import Given
from pdmbrl.stages.start import Start
from pdmbrl.stages.whitening import Whitening
from pdmbrl.tasks.schema import Column, Schema
from tests.made_tasks import walk
from tests.references import SameForEveryUnit
from tests.stages.fitting import SPACES, gate_for

OWNERS, PLACES = 30, 20
NETWORK = NetworkRecipe(1.0, (9,), rounds=3, sampling_rate=1.0, batch_size=16, clip_norm=0.7)
NATURAL = replace(NETWORK, members=2, optimiser="natural", curvature="rollouts", draws=2)
LOCAL = replace(NETWORK, members=2, local_epochs=1, batch_size=64, loss="likelihood", rounds=1)
SURVEY = [Columns(0, 1, 1, True), Lengths(None, 1, 1), Scales(1, True, 1), CategoryCodes(1), Whitening(1)]
CHECKS = [MeasuredError(), ErrorCorrelation(), EpisodeTotals()]
PLANS = {
    "one gradient": [
        *(*SURVEY, Start(NETWORK), Ending(NETWORK), Behaviour(NETWORK, 1)),
        *(Dynamics(NATURAL, True, True), *CHECKS),
    ],
    "local epochs": [
        *(*SURVEY, ReturnQuantile(0.7), Behaviour(replace(NETWORK, clipping="per_layer")), Dynamics(LOCAL)),
    ],
}
COLUMNS = (
    *(Column(name=name) for name in ("x", "y", "level")),
    Column(name="place").with_values(range(PLACES)),
)
WITH_COLUMNS = replace(
    SPACES, observation_dim=4, columns=Schema(observations=COLUMNS, actions=(Column(name="a"),))
)


class SameDraws(Randomness):
    def generator(self, *_):
        return SameForEveryUnit()


@dataclass(frozen=True)
class Listening(Gate):
    """Hears each question's sum over all units, with no noise, and answers from `told` if that is given."""

    heard: list = field(default_factory=list)
    told: list | None = None

    def noised_sum(self, name, question):
        total = self.clipped_sum(question, np.arange(question.population or 0), SameForEveryUnit())
        self.heard.append((self.plans[name].name, question.sensitivity, total))
        # These walks keep to states of their own, which would leave the mixture's other questions unasked.
        return (self.told or self.heard)[len(self.heard) - 1][2] * (name != "overlap")


def heard_and_released(stages, data, told=None):
    gate = Listening(Records(data), gate_for(stages, data, noise=0.1).plans, OWNERS, SameDraws(), told=told)
    parts = run_stages(stages, gate, Given(WITH_COLUMNS))
    assert Counter(name for name, *_ in gate.heard) == {
        name: plan.rounds for name, plan in gate.plans.items()
    }
    return gate.heard, flattened(parts.done)


def logs(episodes, size=1.0, level=3.0, **shape):
    """With a number that is the same in all episodes, and a category."""
    data = walk(episodes, **shape)

    def widened(frames):
        places = np.floor(np.abs(frames[:, 1]) * 8) % PLACES
        return np.column_stack([size * frames, np.full(len(frames), level), places]).astype(np.float32)

    frames = {name: widened(getattr(data, name)) for name in ("observations", "next_observations")}
    return replace(data, rewards=size * data.rewards, **frames)


def with_owner(data, own):
    columns = ("observations", "actions", "rewards", "next_observations", "has_next", "terminated")
    return Trajectories(
        **{name: np.concatenate([getattr(own, name), getattr(data, name)]) for name in columns},
        offsets=np.append(own.offsets[:-1], own.steps + data.offsets),
        owners=np.append(np.zeros(own.episodes, np.int64), data.owners + 1),
    )


@pytest.mark.parametrize("stages", PLANS.values(), ids=PLANS)
def test_an_owner_of_500_trajectories_moves_no_mechanism_past_its_sensitivity(stages):
    data = replace(logs(3 * OWNERS), owners=np.arange(3 * OWNERS) % OWNERS)
    before, (tensors, values) = heard_and_released(stages, data)
    for size in (1.0, 1e6, np.nan):
        larger = with_owner(data, logs(500, size, level=4.0, horizon=12, seed=1))
        after, (larger_tensors, larger_values) = heard_and_released(stages, larger, before)
        moves = Counter()
        for (name, bound, old), (*asked, new) in zip(before, after, strict=True):
            assert asked == [name, bound]
            moves[name] = max(moves[name], float(np.linalg.norm(np.asarray(new - old))) / bound)
        assert max(moves.values()) <= 1 + 1e-6, moves
        if size == 1:  # So the test would notice. This owner's numbers are of no special kind.
            assert {name for name, move in moves.items() if move < 0.01} <= {"column_kinds"}
        # Given the same answers the release is the same, so the data reaches it by no other way.
        assert larger_values == values
        torch.testing.assert_close(larger_tensors, tensors, rtol=0, atol=0)
