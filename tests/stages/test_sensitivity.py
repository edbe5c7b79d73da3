"""With an owner column, the owner is the unit of every mechanism of every stage in the default plan."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
import torch

from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.methods import method_named
from pdmbrl.methods.facts import NoisedCount, TaskFacts
from pdmbrl.methods.plan import plan
from pdmbrl.models.parts import flattened
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.stages.runner import run_stages
from pdmbrl.stages.shared.records import Records
from pdmbrl.stages.stage import Given
from pdmbrl.tasks.schema import Column, Schema
from tests.made_tasks import walk
from tests.references import SameForEveryUnit
from tests.stages.fitting import SPACES, gate_for

OWNERS, PLACES = 30, 20
NUMBERS = tuple(Column(name=name) for name in ("x", "y", "level"))
SCHEMA = Schema(
    observations=(*NUMBERS, Column(name="place").with_values(range(PLACES))), actions=(Column(name="a"),)
)
WITH_COLUMNS = replace(SPACES, observation_dim=4, columns=SCHEMA)
# With no environment and no rule for its endings, a task needs every stage.
TASK = TaskFacts(SCHEMA, has_env=False, knows_termination=False, limited=("cost",))
SMALL = {"hidden": (9,), "rounds": 3, "sampling_rate": 1.0, "batch_size": 16, "clip_norm": 0.7}
NETWORKS = {
    f"{net}.{key}": value for net in ("model", "prior", "start", "ending") for key, value in SMALL.items()
}
LOCAL = {
    "model.local_epochs": 1,
    "model.batch_size": 64,
    "model.optimiser": "adam",
    "model.loss": "likelihood",
}
KEYS = {
    "one gradient": {"model.members": 2, "model.draws": 2},
    "local epochs": LOCAL
    | {
        "model.rounds": 1,
        "model.draws": 0,
        "prior.keep": 0.7,
        "prior.clipping": "per_layer",
        "behaviour.mixture_share": 0.0,
    },
}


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
        answer = (self.told or self.heard)[len(self.heard) - 1][2]
        # The walks are taken for a mixture of behaviours, so that all of its questions are asked.
        return answer * (name != "overlap") + OWNERS * (name == "mixture")


def heard_and_released(stages, data, told=None):
    gate = Listening(Records(data), gate_for(stages, data, noise=0.1).plans, OWNERS, SameDraws(), told=told)
    parts = run_stages(stages, gate, Given(WITH_COLUMNS))
    assert {name for name, *_ in gate.heard} == gate.plans.keys()
    return gate.heard, flattened(parts.done)


def logs(episodes, size=1.0, level=3.0, **shape):
    """With a number that is the same in all episodes, and a category."""
    data = walk(episodes, **shape)

    def widened(frames):
        places = np.floor(np.abs(frames[:, 1]) * 8) % PLACES
        return np.column_stack([size * frames, np.full(len(frames), level), places]).astype(np.float32)

    frames = {name: widened(getattr(data, name)) for name in ("observations", "next_observations")}
    costs = {"cost": np.float32(size) * (data.actions[:, 0] + 1)}
    return replace(data, rewards=size * data.rewards, measures=costs, **frames)


def with_owner(data, own):
    columns = ("observations", "actions", "rewards", "next_observations", "has_next", "terminated")
    return Trajectories(
        **{name: np.concatenate([getattr(own, name), getattr(data, name)]) for name in columns},
        offsets=np.append(own.offsets[:-1], own.steps + data.offsets),
        owners=np.append(np.zeros(own.episodes, np.int64), data.owners + 1),
        measures={"cost": np.concatenate([own.measures["cost"], data.measures["cost"]])},
    )


@pytest.mark.parametrize("keys", KEYS.values(), ids=KEYS)
def test_an_owner_of_500_trajectories_moves_no_mechanism_past_its_sensitivity(keys):
    stages = plan(method_named("private"), TASK, NoisedCount(OWNERS, 8.0), NETWORKS | keys).stages
    data = replace(logs(3 * OWNERS, horizon=40), owners=np.arange(3 * OWNERS) % OWNERS)
    before, (tensors, values) = heard_and_released(stages, data)
    for size in (1.0, 1e6, np.nan):
        own = logs(500, size, level=4.0, horizon=12, seed=1)
        # Only an owner with good returns has a vote on which clones are close.
        larger = with_owner(data, replace(own, rewards=own.rewards + np.float32(10)))
        after, (larger_tensors, larger_values) = heard_and_released(stages, larger, before)
        moves = Counter()
        for (name, bound, old), (*asked, new) in zip(before, after, strict=True):
            assert asked == [name, bound]
            moves[name] = max(moves[name], float(np.linalg.norm(np.asarray(new - old))) / bound)
        # A float32 product rounds each other owner's rows a little differently once they lie elsewhere.
        assert max(moves.values()) <= 1 + OWNERS * np.finfo(np.float32).eps, moves
        if size == 1:  # So the test would notice. This owner is of no special kind or behaviour.
            still = {name for name, move in moves.items() if move < 0.01}
            assert still <= {"column_kinds", "mixture", "advantages_cell_scatter"}
        if size == 1e6:  # Its usual gains cancel within each cell, so only vast ones move their scatter.
            assert moves["advantages_cell_scatter"] > 0.01
        # Given the same answers the release is the same, so the data reaches it by no other way.
        assert larger_values == values
        torch.testing.assert_close(larger_tensors, tensors, rtol=0, atol=0)
