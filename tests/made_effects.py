"""Logs in which the effect of every action is known, and quick runs on them.

Each step shows a number `x` from -1 to 1. An action is a `dose` from -1 to 1, an `offer` of 0 to 2, or both.
"""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.methods import method_named
from pdmbrl.methods.facts import NoisedCount, TaskFacts
from pdmbrl.methods.plan import plan
from pdmbrl.models.release import Release
from pdmbrl.models.spaces import Spaces
from pdmbrl.privacy.budget import Budget
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.stages.runner import run_stages
from pdmbrl.stages.shared.records import Records
from pdmbrl.stages.stage import Given, requests_of
from pdmbrl.tasks.schema import Column, Schema
from tests.tiny_runs import TINY_MODEL, TINY_POLICY, run_train

STEPS, PLACES = 4, 24
BEST_OFFER_BY_PLACE = np.random.default_rng(1).integers(3, size=PLACES)
BEST_SIDE_BY_PLACE = np.random.default_rng(2).choice([-1, 1], PLACES)
_SEEN = {
    "x": Column(name="x"),
    "place": Column(name="place").with_values(range(PLACES)),
    "stock": Column(name="stock"),
}
_TAKEN = {"dose": Column(name="dose"), "offer": Column(name="offer").with_values(range(3))}
_CLONE = {"prior.rounds": 30, "prior.hidden": (16,), "prior.batch_size": 4, "prior.sampling_rate": 1.0}
_QUICK = (
    *("privacy.epsilon=8", "prior.rounds=30", "prior.hidden=[16]", "prior.batch_size=4", "start.rounds=20"),
    *("model.sampling_rate=1", "prior.sampling_rate=1", "start.sampling_rate=1", "model.batch_size=4"),
    "model.draws=0",
    *TINY_MODEL,
    *TINY_POLICY,
)
_KEYS_BY_COLUMN = {
    "dose": ("action_low=-1", "action_high=1"),
    "offer": ("action_values.offer=[0,1,2]",),
    "place": ("columns.categorical=place",),
}


class Draws:
    """Random columns, each [units, STEPS]."""

    def __init__(self, units: int = 2000, seed: int = 0) -> None:
        self.rng, self.shape = np.random.default_rng(seed), (units, STEPS)
        self.x = self.rng.uniform(-1, 1, self.shape)

    def luck(self) -> np.ndarray:
        return self.rng.normal(0, 0.3, self.shape)

    def doses(self) -> np.ndarray:
        return self.luck().clip(-1, 1)

    def among(self, count: int, chances=None) -> np.ndarray:
        return self.rng.choice(count, self.shape, p=chances)


def dosed(units: int = 2000, seed: int = 0) -> dict[str, np.ndarray]:
    """A dose gains `x` times its size."""
    draws = Draws(units, seed)
    dose = draws.doses()
    return {"x": draws.x, "dose": dose, "reward": draws.x * dose + draws.luck()}


def offered(units: int = 2000, seed: int = 0) -> dict[str, np.ndarray]:
    """Offer 1 is the usual one. Offer 2 gains `x`, and offer 0 loses as much."""
    draws = Draws(units, seed)
    offer = draws.among(3, (0.25, 0.5, 0.25))
    return {"x": draws.x, "offer": offer, "reward": draws.x * (offer - 1) + draws.luck()}


def mixed(units: int = 2000, seed: int = 0) -> dict[str, np.ndarray]:
    """As `offered`, with a dose that loses `x` times its size."""
    log = offered(units, seed)
    dose = Draws(units, seed + 100).doses()
    return log | {"dose": dose, "reward": log["reward"] - 2 * log["x"] * dose}


def by_place(units: int = 2000, seed: int = 0) -> dict[str, np.ndarray]:
    """Each place has a best offer of its own, and a side on which doses gain."""
    draws = Draws(units, seed)
    place, offer, dose = draws.among(PLACES), draws.among(3), draws.doses()
    reward = (offer == BEST_OFFER_BY_PLACE[place]) + BEST_SIDE_BY_PLACE[place] * dose + draws.luck()
    return {"x": draws.x, "place": place, "offer": offer, "dose": dose, "reward": reward}


def measured(log: dict[str, np.ndarray], epsilon: float = 8.0, seed: int = 0) -> Release:
    """The default method's stages up to the advantages, with their part of a whole run's budget."""
    seen, taken = ([name for name in columns if name in log] for columns in (_SEEN, _TAKEN))
    schema = Schema(observations=tuple(map(_SEEN.get, seen)), actions=tuple(map(_TAKEN.get, taken)))
    low, high = zip(*((-1.0, 1.0) if name == "dose" else (0.0, 2.0) for name in taken), strict=True)
    data = _trajectories(log, seen, taken)
    task, count = TaskFacts(schema, horizon=STEPS), NoisedCount(data.episodes, epsilon)
    stages = plan(method_named("private"), task, count, _CLONE | {"model.sampling_rate": 1.0}).stages
    plans = Budget(epsilon, 1e-5, "trajectory").divide(requests_of(stages))
    gate = Gate(Records(data), plans, data.episodes, Randomness(seed))
    needed = stages[: [stage.name for stage in stages].index("advantages") + 1]
    return run_stages(needed, gate, Given(Spaces(len(seen), low, high, columns=schema))).release


def _trajectories(log: dict[str, np.ndarray], seen: list[str], taken: list[str]) -> Trajectories:
    flat = {name: values.ravel().astype(np.float32) for name, values in log.items()}
    observations, actions = (np.column_stack([flat[name] for name in names]) for names in (seen, taken))
    is_last = np.arange(len(actions)) % STEPS == STEPS - 1
    return Trajectories(
        observations=observations,
        actions=actions,
        rewards=flat["reward"],
        next_observations=np.where(is_last[:, None], observations, np.roll(observations, -1, 0)),
        has_next=~is_last,
        terminated=is_last,
        offsets=np.arange(0, len(actions) + 1, STEPS),
        propensities=flat.get("chance"),
    )


def write_log(path: Path, log: dict[str, np.ndarray]) -> Path:
    units, steps = np.indices(log["x"].shape)
    columns = log | {"episode": units, "step": steps, "terminal": steps == STEPS - 1}
    pyarrow.parquet.write_table(pa.table({name: values.ravel() for name, values in columns.items()}), path)
    return path


def train_on(out: Path, log: dict[str, np.ndarray], *keys: str, noise_seed: int = 0) -> Path:
    """The world model learns next to nothing, unless the `keys` say otherwise."""
    seen, taken = (",".join(name for name in columns if name in log) for columns in (_SEEN, _TAKEN))
    roles = (f"columns.obs={seen}", f"columns.action={taken}", "columns.episode=episode", "columns.step=step")
    declared = (key for name, own in _KEYS_BY_COLUMN.items() if name in log for key in own)
    dataset = f"dataset={write_log(out.with_suffix('.parquet'), log)}"
    return run_train(out, dataset, *roles, *declared, *_QUICK, f"privacy.noise_seed={noise_seed}", *keys).out


def settings_of(run: Path) -> dict:
    return json.loads((run / "release" / "config.json").read_text())
