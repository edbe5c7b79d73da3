"""Clean logs that resemble padded, vectorised or shifted ones are read as they stand, with no key."""

import numpy as np
import pytest

from pdmbrl.common.errors import UserError
from pdmbrl.data.trajectories.load import load_trajectories
from tests.data.containers import joined


def driven(rng, steps, idle=0, start=None):
    """A point that its actions push. It is left alone, and earns nothing, for the first `idle` steps."""
    actions = rng.uniform(-1, 1, (steps, 2)) * (np.arange(steps) >= idle)[:, None]
    start = 10 * rng.normal(size=2) if start is None else start
    states = start + 0.1 * np.vstack([np.zeros(2), actions]).cumsum(axis=0)
    return {
        "obs": states[:-1],
        "action": actions,
        "reward": -np.abs(actions).sum(axis=1),
        "next_obs": states[1:],
        "done": np.arange(steps) == steps - 1,
    }


def day(rng):
    hours = np.arange(25)
    states = np.column_stack([hours % 24, 500 * np.sin(hours), 100 * rng.random() + 0.1 * hours])
    return driven(rng, 24) | {"obs": states[:-1], "next_obs": states[1:]}


KINDS = {
    "waits at zero": lambda rng, number: driven(rng, 20, idle=3, start=0),
    "first action is zero": lambda rng, number: driven(rng, 20, idle=1) | {"next_obs": None},
    "many of one step": lambda rng, number: driven(rng, 1 if number % 5 else 20),
    "one step from the same start": lambda rng, number: driven(rng, 1 if number % 5 else 20, start=1),
    "daily cycle": lambda rng, number: day(rng),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("omitted", [None, "next_obs"])
def test_a_clean_log_is_read_as_it_stands(kind, omitted):
    rng = np.random.default_rng(0)
    pieces = [KINDS[kind](rng, number) for number in range(20)]
    log = joined([{k: v for k, v in piece.items() if v is not None and k != omitted} for piece in pieces])
    data = load_trajectories(log)
    assert data.lengths.tolist() == [len(piece["done"]) for piece in pieces]
    np.testing.assert_array_equal(data.actions, log["action"].astype(np.float32))


def test_days_along_the_first_axis_are_episodes():
    rng = np.random.default_rng(0)
    days = [day(rng) for _ in range(24)]
    data = load_trajectories({name: np.stack([d[name] for d in days]) for name in ("obs", "action")})
    assert data.lengths.tolist() == [24] * 24


def test_actions_that_come_a_row_late_are_still_refused():
    rng = np.random.default_rng(0)
    log = joined([driven(rng, 20, idle=1) for _ in range(20)])
    log["obs"] = log.pop("next_obs")
    with pytest.raises(UserError, match="dummy action"):
        load_trajectories(log)
