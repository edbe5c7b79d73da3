"""Logs of several environments that ran side by side, whose rows take turns.

Only the keys and the shapes separate them. The values are looked at to refuse a log that needs a key.
"""

from collections.abc import Iterable

import numpy as np

from pdmbrl.common.errors import UserError
from pdmbrl.data.trajectories.dataset import Integers
from pdmbrl.data.trajectories.steps import Steps, ends_from_lengths

AXES_HINT = (
    "If the first two axes are [steps, environments], as in a vectorised buffer, set columns.axes=steps_envs"
)
_MOST_ENVS_SOUGHT = 256
_SAMPLED_PLACES = np.random.default_rng(0).random(256)
_SAMPLED_FEATURES = 32


def separate_environments(steps: Steps, envs: int) -> None:
    """Put each environment's rows together. Row i belongs to the environment i modulo `envs`."""
    if len(steps) % envs or (envs > 1 and "end" in steps.values):
        raise UserError(
            f"{steps.source} is no log of {envs} environments that take turns: it has {len(steps):,} rows"
            f"{', which it divides into episodes itself' if 'end' in steps.values else ''}. "
            "Correct or remove columns.envs and columns.axes."
        )
    if envs > 1:
        steps.reorder(np.arange(len(steps)).reshape(-1, envs).T.ravel())
    steps.values["stop"] = ends_from_lengths(np.full(envs, len(steps) // envs))


def refuse_time_major(steps: Steps, width: int) -> None:
    """Refuse arrays [a, `width`, ...] whose observations run on along the first axis."""
    if width > 1 and _lag(steps, [width]):
        raise UserError(
            f"{steps.source}: the order of the axes is unclear, since the observations follow each other "
            f"along the first. {AXES_HINT}. If they are [episodes, steps], set columns.axes=episodes_steps."
        )


def refuse_interleaved(steps: Steps) -> None:
    if envs := _lag(steps, range(2, _MOST_ENVS_SOUGHT + 1)):
        raise UserError(
            f"{steps.source} looks like a vectorised log in which {envs} environments take turns: each row "
            f"is continued {envs} rows later. If so, set columns.envs={envs}; if not, set columns.envs=1."
        )


def _lag(steps: Steps, lags: Iterable[int]) -> int | None:
    """The first of `lags` at which rows are continued, if they are not by the very next row."""
    observations = steps.values["obs"][:, :_SAMPLED_FEATURES]

    def sample(reach: int) -> Integers:
        last = len(steps) - 1 - reach
        return (_SAMPLED_PLACES * (last + 1)).astype(np.int64) if last >= 0 else np.arange(0)

    def continues(lag: int) -> bool:
        rows = sample(lag)
        equal = steps.values["next_obs"][rows, :_SAMPLED_FEATURES] == observations[rows + lag]
        return 2 * int(equal.all(axis=1).sum()) > len(rows)

    def move(lag: int) -> float:
        rows = sample(lag)
        return float(
            np.median(np.abs(observations[rows + lag] - observations[rows].astype(float)).sum(axis=1))
        )

    if "next_obs" in steps.values:
        return None if continues(1) else next(filter(continues, lags), None)
    nearest = move(1) if len(steps) > 1 else 0
    for lag in lags:
        if 8 * lag > len(steps):
            break
        # One environment drifts further in two steps than in one. A signal that merely repeats does not.
        if 0 < (own := move(lag)) < 0.4 * nearest and move(2 * lag) > 1.2 * own:
            return lag
        nearest = min(nearest, own)
    return None
