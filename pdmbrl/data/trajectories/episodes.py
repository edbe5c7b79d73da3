"""Where episodes end. Boundaries define the unit of privacy, so any that is inferred is reported."""

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdmbrl.common.errors import UserError
from pdmbrl.data.spellings import refuse_two_spellings
from pdmbrl.data.trajectories.dataset import Flags, Floats, Integers, Trajectories, row_blocks
from pdmbrl.tasks.envs import installed_version, make_env, time_limit

FLAG_ROLES = ("terminated", "truncated", "done")
_TIME_OUT_ROLES = ("truncated", "done")
_INFERRED = (
    "The data does not store where its episodes end, so the ends were inferred. The guarantee is for the "
    "episodes as they were cut. One real trajectory may lie in several, and adding or removing it may change "
    "how others are cut."
)
_MARKED = (
    "Episode ends were read from flags or a step counter, and inferred if those mark none. "
    "The guarantee holds for real trajectories if every end is marked."
)


@dataclass
class Steps:
    """What a reader found, one row a step and in order, before it is cut into episodes.

    `flags` holds [N] booleans under the roles `terminated`, `truncated` and `done`. `ends` [N] is given
    where the file numbers or groups its episodes, and `owners` [N] where it names them. `counted` says that
    only a step counter can give `ends`, whether or not it does. `place` says where a row is in the file.
    """

    source: str
    observations: Floats
    actions: Floats
    rewards: Floats | None = None
    next_observations: Floats | None = None
    flags: dict[str, Flags] = field(default_factory=dict)
    ends: Flags | None = None
    counted: bool = False
    owners: NDArray[Any] | None = None
    recorded_env_id: str | None = None
    env_settings: Mapping[str, Any] = field(default_factory=dict)
    reference_returns: tuple[float, float] | None = None
    action_bounds: tuple[Floats, Floats] | None = None
    discrete_actions: bool = False
    warnings: list[str] = field(default_factory=list)
    place: Callable[[int], str] = lambda row: f"row {row} (counting from 0)"


def last_of_runs(labels: NDArray[Any]) -> Flags:
    """[N] True on the last row of each run of equal labels."""
    return np.append(labels[1:] != labels[:-1], True)


def ends_from_lengths(lengths: Integers) -> Flags:
    ends = np.zeros(int(lengths.sum()), dtype=bool)
    ends[np.cumsum(lengths) - 1] = True
    return ends


def ends_from_counters(
    values: Mapping[str, NDArray[Any]], error: Callable[[str, int, str], UserError]
) -> Flags | None:
    """Ends from the role `start`, or from a `step` that restarts. None if neither tells."""
    if "start" in values:
        return np.append(values["start"][1:], True)
    if "step" not in values:
        return None
    step = values["step"]
    restarts = step[1:] <= step[:-1]
    new_owner = last_of_runs(values["user"])[:-1] if "user" in values else np.zeros_like(restarts)
    if (back := restarts & (step[1:] != step.min()) & ~new_owner).any():
        problem = "neither increases nor restarts. Put the rows in order, or say which 'episode' each is in"
        raise error("step", int(back.argmax()) + 1, problem)
    if "user" in values and (again := new_owner & (step[1:] == step[:-1]) & (step[1:] != step.min())).any():
        problem = "interleaves several owners. Sort the rows by owner, or say which 'episode' each is in"
        raise error("step", int(again.argmax()) + 1, problem)
    return np.append(restarts | new_owner, True) if (restarts & ~new_owner).any() else None


def breaks(observations: Floats, next_observations: Floats) -> Flags:
    """[N] True where the stored next observation is not the following row's observation."""
    found = np.zeros(len(observations), dtype=bool)
    for rows in row_blocks(len(observations) - 1, observations.shape[1]):
        stored, following = next_observations[rows], observations[rows.start + 1 : rows.stop + 1]
        suspects = np.flatnonzero((stored != following).any(axis=1))
        close = np.isclose(stored[suspects], following[suspects], rtol=1e-4, atol=1e-6).all(axis=1)
        found[rows.start + suspects[~close]] = True
    return found


def assemble(steps: Steps, env: str | None = None, episode_length: int | None = None) -> Trajectories:
    """Cut `steps` into episodes. `env` and `episode_length` matter only where the file omits time-outs."""
    env_id = installed_version(steps.recorded_env_id) if steps.recorded_env_id else None
    env = env if env and env.lower() != "none" else env_id
    ends = _episode_ends(steps, env, episode_length)
    offsets = np.concatenate([[0], np.flatnonzero(ends) + 1]).astype(np.int64)
    next_observations, has_next = steps.next_observations, np.ones(len(ends), dtype=bool)
    if next_observations is None:
        next_observations, has_next = np.empty_like(steps.observations), ~ends
        next_observations[:-1] = steps.observations[1:]
        next_observations[ends] = steps.observations[ends]
    return Trajectories(
        observations=steps.observations,
        actions=steps.actions,
        rewards=steps.rewards,
        next_observations=next_observations,
        has_next=has_next,
        terminated=_terminations(steps),
        offsets=offsets,
        owners=_owner_codes(steps, ends),
        env_id=env_id,
        action_bounds=steps.action_bounds,
        discrete_actions=steps.discrete_actions,
        source=steps.source,
        recorded_env_id=steps.recorded_env_id,
        warnings=tuple(steps.warnings),
        caveats=_caveats(steps, episode_length),
        env_settings=steps.env_settings,
        reference_returns=steps.reference_returns,
    )


def _caveats(steps: Steps, episode_length: int | None) -> tuple[str, ...]:
    """From the fields that exist and the settings. Whether any flag is set is private."""
    if steps.ends is not None and not steps.counted:
        return ()
    may_be_marked = steps.counted or any(role in steps.flags for role in _TIME_OUT_ROLES)
    return (_MARKED if may_be_marked and episode_length is None else _INFERRED,)


def _terminations(steps: Steps) -> Flags:
    unset = np.zeros(len(steps.observations), dtype=bool)
    if "terminated" in steps.flags:
        return steps.flags["terminated"]
    # `done` is "terminated or truncated", as in Gym before 0.26 and in Stable-Baselines3's buffers.
    return steps.flags.get("done", unset) & ~steps.flags.get("truncated", unset)


def _episode_ends(steps: Steps, env: str | None, episode_length: int | None) -> Flags:
    ends = np.zeros(len(steps.observations), dtype=bool)
    for role, flags in steps.flags.items():
        if steps.ends is not None and (early := flags & ~steps.ends).any():
            raise UserError(
                f"{steps.source}: {role!r} is set at {steps.place(int(early.argmax()))}, but the episode "
                "goes on after it. Set it on an episode's last row only, or start a new episode there."
            )
        ends |= flags
    flagged = bool(ends.any())
    # A termination says nothing of whether time-outs were recorded.
    marked = any(steps.flags[role].any() for role in _TIME_OUT_ROLES if role in steps.flags)
    ends[-1] = True
    if steps.ends is not None or marked:
        if episode_length is not None:
            raise UserError(f"{steps.source} marks its episodes itself. Remove columns.episode_length.")
        return ends if steps.ends is None else steps.ends
    if steps.owners is not None:
        ends |= last_of_runs(steps.owners)
    if episode_length is not None:
        return _cut_at_length(ends, episode_length)
    may_time_out = any(role in steps.flags for role in _TIME_OUT_ROLES)
    if (may_time_out and flagged) or (steps.counted and steps.owners is not None):
        # Every end may be marked already. If these were cut further, one record that times out or restarts
        # would change how all others are cut.
        _check_for_missing_time_outs(steps, ends, env)
        return ends
    return _infer_time_outs(steps, ends, flagged, env)


def _check_for_missing_time_outs(steps: Steps, ends: Flags, env: str | None) -> None:
    horizon = _horizon(env) if env else None
    if horizon is None or (_cut_at_length(ends, horizon) == ends).all():
        return
    finding = (
        f"marks no time-out, yet has episodes that outlast the {horizon} steps of {env}. "
        "Add an 'episode' field, or set columns.episode_length to the true time limit."
    )
    # With owners, joined episodes still lie in the right unit.
    if steps.owners is None:
        raise UserError(f"{steps.source} {finding}")
    steps.warnings.append(f"The data {finding}")


def _infer_time_outs(steps: Steps, ends: Flags, flagged: bool, env: str | None) -> Flags:
    """Complete `ends` for a file that records no time-outs."""
    remedy = "Add an 'episode' or 'timeouts' field, or set columns.episode_length to the time limit."
    following = steps.next_observations
    inferred = ends if following is None else ends | breaks(steps.observations, following)
    if inferred.sum() > ends.sum():
        how = "where the next observation is not the following row's"
        if 2 * (inferred.sum() - ends.sum()) > (~ends).sum():
            raise UserError(
                f"{steps.source} does not mark its episodes, and most rows do not continue the row before, "
                f"so they look shuffled. Store the steps in order. {remedy}"
            )
    elif env is not None and (horizon := _horizon(env)) is not None:
        inferred, how = _cut_at_length(ends, horizon), f"at the time limit of {env}, {horizon} steps"
    elif not flagged and steps.owners is None:
        raise UserError(f"{steps.source} does not say where its episodes end, and no env is given. {remedy}")
    else:
        if following is None:
            steps.warnings.append(
                "The data records no time-outs, so an episode that was cut short is joined to the one after "
                f"it, and the two count as one. {remedy}"
            )
        return ends
    if added := int(inferred.sum() - ends.sum()):
        steps.warnings.append(
            f"The data records no time-outs, so {added:,} episode ends were placed {how}. Episodes are the "
            f"unit of privacy: check that {int(inferred.sum()):,} is their true number."
        )
    return inferred


def _horizon(env_id: str) -> int | None:
    with closing(make_env(env_id)) as env:
        return time_limit(env)


def _cut_at_length(ends: Flags, length: int) -> Flags:
    """Also end an episode `length` steps after the last end, as D4RL does."""
    cut, stops = ends.copy(), np.flatnonzero(ends) + 1
    starts = np.concatenate([[0], stops[:-1]])
    for index in np.flatnonzero(stops - starts > length):
        cut[starts[index] + length - 1 : stops[index] : length] = True
    return cut


def _owner_codes(steps: Steps, ends: Flags) -> Integers | None:
    if steps.owners is None:
        return None
    if (changes := last_of_runs(steps.owners) & ~ends).any():
        place = steps.place(int(changes.argmax()) + 1)
        raise UserError(
            f"{steps.source}: the 'user' changes inside an episode, at {place}. Give each episode one owner."
        )
    # Owners are numbered as they first appear, so the codes do not depend on how a format spells them.
    names, first, codes = np.unique(steps.owners[ends], return_index=True, return_inverse=True)
    if names.dtype.kind in "SU":
        text = np.char.decode(names, errors="backslashreplace") if names.dtype.kind == "S" else names
        refuse_two_spellings(steps.source, text.tolist())
    return np.argsort(np.argsort(first))[codes].astype(np.int64)
