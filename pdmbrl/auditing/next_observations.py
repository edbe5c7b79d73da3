"""Whether one unit's first state reaches another's records, as the next observation of its last row."""

import csv
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from scipy import stats

from pdmbrl.auditing.noise import Test
from pdmbrl.common.console import console
from pdmbrl.config.train import TrainConfig
from pdmbrl.pipeline.inputs import load_dataset
from pdmbrl.stages.shared.records import Records

Log = dict[str, np.ndarray]

_EPISODES, _STEPS = 7, 5
# The episodes before these end by terminating, and by being cut short.
_CANARIES = (3, 4)


def reader_findings() -> list[str]:
    """Reads logs of an environment that resets within a step, with and without one of their episodes."""
    findings = []
    with tempfile.TemporaryDirectory() as folder, console.capture():
        for name, write in (("a table", _write_table), ("arrays", _write_arrays)):
            whole = _read(write, np.arange(_EPISODES), Path(folder))
            for canary in _CANARIES:
                is_kept = np.arange(_EPISODES) != canary
                with_it = whole.of_units(is_kept).data
                without = _read(write, np.flatnonzero(is_kept), Path(folder)).data
                if not np.array_equal(with_it.next_observations, without.next_observations, equal_nan=True):
                    findings.append(
                        f"Read from {name}, one unit's stored next observation is another's first state, so "
                        "removing one unit changes two."
                    )
    return findings


def _read(write: Callable[[Log, Path], Path], episodes: np.ndarray, folder: Path) -> Records:
    states = np.random.default_rng(0).normal(size=(_EPISODES, _STEPS, 2))[episodes].reshape(-1, 2)
    is_last = np.tile(np.arange(_STEPS) == _STEPS - 1, len(episodes))
    terminates = np.repeat(episodes % 2 == 0, _STEPS)
    log = {
        "observations": states,
        "actions": np.tanh(states[:, :1]),
        "rewards": states[:, 1],
        "next_observations": np.vstack([states[1:], [[0.5, 0.5]]]),
        "terminals": is_last & terminates,
        "timeouts": is_last & ~terminates,
    }
    return load_dataset(TrainConfig(dataset=str(write(log, folder)), action_low=-1, action_high=1)).records


def _write_arrays(log: Log, folder: Path) -> Path:
    np.savez(path := folder / "resets.npz", **log)  # type: ignore[arg-type]
    return path


def _write_table(log: Log, folder: Path) -> Path:
    header = ["obs_0", "obs_1", "action", "reward", "next_obs_0", "next_obs_1", "terminated", "truncated"]
    with (path := folder / "resets.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *np.column_stack(list(log.values())).tolist()])
    return path


def first_state_test(records: Records) -> Iterator[Test]:
    """On the data itself, where a key or its format may have vouched for such observations wrongly.

    Rounded states recur by chance. The last rows' own observations show how often.
    """
    data, owners = records.data, records.episode_units
    lasts, is_used = data.last_rows, data.has_next[data.last_rows]
    parts = data.observations[data.offsets[:-1]], data.observations[lasts], data.next_observations[lasts]
    codes = np.unique(np.concatenate(parts), axis=0, return_inverse=True)[1].reshape(3, -1)
    firsts, own_firsts = np.sort(codes[0]), np.sort(codes[0] * records.count + owners)

    def among(values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        return np.searchsorted(values, wanted, "right") - np.searchsorted(values, wanted)

    # A state in which several episodes begin belongs to none of them.
    by_chance, found = (
        int((among(firsts, part) - among(own_firsts, part * records.count + owners) == 1)[is_used].sum())
        for part in codes[1:]
    )
    finding = (
        f"The next observations of {found:,} last rows are other units' first states. "
        "Set columns.final_obs=drop or, if those episodes are parts of one, name their owner."
    )
    yield Test(float(stats.binom.sf(found - 1, found + by_chance, 0.5)), finding)
