"""Signs that a log's rows are not what they seem. They look across episodes, so they only ever refuse.

Each message names the key that reads the log as suspected, and the key that takes it as it stands.
"""

import numpy as np

from pdmbrl.common.errors import UserError
from pdmbrl.data.trajectories.dataset import Flags, Floats
from pdmbrl.data.trajectories.ends import states_its_ends
from pdmbrl.data.trajectories.filler import Rows
from pdmbrl.data.trajectories.layout import Layout
from pdmbrl.data.trajectories.steps import Steps, last_of_runs, on_next_row, on_previous_row

# A pattern in the first rows of episodes is no accident if chance would give it this rarely.
_CHANCE = 1e-3
_MOST_COMPARED = 10_000


def refuse_suspect_rows(steps: Steps, rows: Rows, kept: Flags, layout: Layout) -> None:
    """`kept` [N] marks the rows that would be read as steps."""
    starts_afresh = on_previous_row(steps.flag("stop"), first=True)
    if "user" in steps.values:
        starts_afresh |= on_previous_row(last_of_runs(steps.values["user"]))
    after_flag = rows.firsts & on_previous_row(rows.flagged) & ~starts_afresh & kept
    if layout.after_end is None:
        _refuse_blank_rows(steps, rows, kept)
        if not states_its_ends(steps):
            _refuse_sticky_flags(steps, rows, after_flag & rows.flagged)
    if layout.reset_rows is None and layout.first_row is None:
        _refuse_reset_rows(steps, rows, after_flag, starts_afresh)
    if layout.first_row is None and layout.reset_rows != "drop":
        _refuse_dummy_rows(steps, rows, kept)


def _refuse_blank_rows(steps: Steps, rows: Rows, kept: Flags) -> None:
    blank = rows.blank & kept
    if not blank.any() or blank.all() or "valid" in steps.values:
        return
    lengths = np.diff(np.flatnonzero(rows.ends), prepend=-1)
    if states_its_ends(steps) and (lengths != lengths[0]).any():
        return
    at_edges = blank & ((rows.firsts & on_next_row(blank)) | (rows.ends & on_previous_row(blank)))
    if at_edges.any():
        raise UserError(
            f"{steps.source} seems to hold padding: rows of zeros begin or end an episode, first at "
            f"{steps.where(at_edges)}. To leave them out, set columns.after_end=drop; if they are steps, set "
            "columns.after_end=new."
        )


def _refuse_sticky_flags(steps: Steps, rows: Rows, repeated: Flags) -> None:
    """`repeated` marks the flagged rows that follow another, each of which would be an episode."""
    if "step" in steps.values:
        repeated[1:] &= steps.values["step"][1:] > steps.values["step"][:-1]
    if "next_obs" in steps.values:  # A new episode starts elsewhere; padding stands still.
        places = np.flatnonzero(repeated)
        before = steps.values["obs"][places - 1], steps.values["next_obs"][places - 1]
        repeated[places] = np.any([(steps.values["obs"][places] == b).all(axis=1) for b in before], axis=0)
    if not repeated.any():
        return
    terminated, truncated = steps.flag("terminated"), steps.flag("truncated")
    until_time_out = repeated & terminated & truncated & on_previous_row(terminated & ~truncated)
    longer = int((rows.ends & ~rows.firsts).sum())
    others_are_long = longer > 0 and (~rows.ends).sum() > 4 * longer
    in_runs = (repeated & on_next_row(repeated) & on_previous_row(repeated)).any()
    if until_time_out.any() or (others_are_long and (in_runs or 2 * repeated.sum() >= max(longer, 6))):
        raise UserError(
            f"{steps.source}: the terminal flags seem to stay set after an episode's end, on "
            f"{repeated.sum():,} rows from {steps.where(repeated)} on, which would make each row an "
            "episode. To leave the rows out set columns.after_end=drop, and to keep them in their episode "
            "columns.after_end=keep. If only time-outs end episodes, set columns.terminated=none. If every "
            "flag does end an episode, set columns.after_end=new."
        )


def _refuse_reset_rows(steps: Steps, rows: Rows, after_flag: Flags, starts_afresh: Flags) -> None:
    """Gymnasium's vector environments spend the step after an end on the reset, with a reward of 0."""
    values, suspects = steps.values, after_flag & rows.no_reward & ~rows.flagged
    if not suspects.any() or 2 * suspects.sum() < after_flag.sum():
        return
    rewarded = ~rows.no_reward
    if "next_obs" in values:
        places = np.flatnonzero(suspects)[:_MOST_COMPARED]
        start, end = values["obs"][places], values["next_obs"][places]
        from_final = (start == values["next_obs"][places - 1]).all(axis=1)
        # Otherwise the row before may hold the reset, as in logs that reset within the last step.
        leaps = _distance(start, end) > 2 * _distance(start, values["obs"][places - 1])
        found = 2 * (from_final & (leaps | (2 * rewarded.sum() > len(steps)))).sum() > len(places)
    else:
        found = rewarded[starts_afresh].any() and _is_no_accident(rows.no_reward, after_flag, ~rows.firsts)
    if found:
        raise UserError(
            f"{steps.source} seems to hold reset rows, as Gymnasium's vector environments give them: after "
            f"an end comes a filler row from the final observation to the next start, first at "
            f"{steps.where(suspects)}. To leave them out, set columns.reset_rows=drop; if they are steps, "
            "set columns.reset_rows=keep."
        )


def _refuse_dummy_rows(steps: Steps, rows: Rows, kept: Flags) -> None:
    firsts, others = rows.firsts & kept, ~rows.firsts & kept
    places = np.flatnonzero(firsts)[:_MOST_COMPARED]
    numbers = [steps.values[role][places] for role in ("action", "reward") if role in steps.values]
    if any(np.isnan(array).any() for array in numbers):
        return
    if "next_obs" in steps.values and 2 * (
        _distance(steps.values["obs"][places], steps.values["next_obs"][places]) > 0
    ).sum() > len(places):
        return  # These rows are transitions, whatever their actions.
    if _is_no_accident(rows.idle, firsts, others):
        raise UserError(
            f"{steps.source}: the first row of each episode seems to hold a dummy action and reward, so that "
            "every row has the action that led to its observation. If so, set columns.first_row=dummy; if "
            "each action was taken in its own row's observation, set columns.first_row=step."
        )
    if _is_no_accident(rows.no_reward, firsts, others):
        steps.warnings.append(
            "Each episode's first reward is 0. If every row holds the reward for the action of the row "
            "before, set columns.first_row=dummy_reward."
        )


def _is_no_accident(marks: Flags, among: Flags, others: Flags) -> bool:
    """Whether nearly all rows `among` these have a mark that is rare on the `others`."""
    share = (marks[others].sum() + 1) / (others.sum() + 2)
    count = marks[among].sum()
    return bool(count > 1 and count >= 0.75 * among.sum() and share < 0.5 and share**count < _CHANCE)


def _distance(first: Floats, second: Floats) -> np.typing.NDArray[np.float64]:
    return np.asarray(np.abs(first.astype(np.float64) - second).sum(axis=1))
