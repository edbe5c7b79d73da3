"""Where episodes end. Ends define the unit of privacy, so the fields and the keys alone choose the rule.

An owner's own rows may also choose how that owner is cut. Whatever else the values suggest leads to a refusal
that names the key for it, and never to another reading.
"""

from contextlib import closing
from typing import TypeAlias

import numpy as np

from pdmbrl.common.errors import UserError
from pdmbrl.data.trajectories.dataset import Flags, Floats, Integers, row_blocks
from pdmbrl.data.trajectories.decisions import has_no_marks, one_episode_a_row
from pdmbrl.data.trajectories.layout import Layout
from pdmbrl.data.trajectories.numbering import stated_ends
from pdmbrl.data.trajectories.steps import (
    FLAG_ROLES,
    Steps,
    codes_by_appearance,
    ends_from_lengths,
    last_of_runs,
    on_next_row,
    on_previous_row,
)
from pdmbrl.data.trajectories.vectorised import refuse_interleaved
from pdmbrl.tasks.envs import make_env, time_limit

Order: TypeAlias = Integers | slice

_TIME_OUT_ROLES = ("truncated", "done")
_REMEDY = "Add an 'episode' or 'timeouts' field, or set columns.episode_length to the time limit."
_INFERRED = (
    "The data does not store where its episodes end, so the ends were inferred. The guarantee is for the "
    "episodes as they were cut. One real trajectory may lie in several, and adding or removing it may change "
    "how others are cut."
)
_MARKED = (
    "Episode ends were read from flags or a step counter. The guarantee holds for real trajectories if every "
    "end is marked."
)
_ROWS = (
    "Each row of the data was taken to be one decision and one unit. The guarantee holds for a person if "
    "they have only one row."
)


def states_its_ends(steps: Steps) -> bool:
    return bool(steps.values.keys() & {"end", "start"})


def caveats(steps: Steps, layout: Layout, env: str | None) -> tuple[str, ...]:
    """From the fields that exist and the keys. Whether any flag is set is private."""
    if states_its_ends(steps):
        return ()
    if layout.episode_length == 1 or (env is None and has_no_marks(steps, layout)):
        return () if "user" in steps.values else (_ROWS,)
    if "user" in steps.values and not layout.reading.lenient:
        return ()  # However an owner's rows are cut, they are one unit.
    guesses = layout.reading.lenient and not _can_mark_every_end(steps)
    return (_INFERRED if guesses or layout.episode_length or layout.ends == "breaks" else _MARKED,)


def find_ends(steps: Steps, layout: Layout, env: str | None) -> Flags:
    """[N] True on each episode's last row. `env` matters only where the data marks no time-outs."""
    if states_its_ends(steps):
        if key := next((key for key in ("episode_length", "ends") if getattr(layout, key)), None):
            raise UserError(f"{steps.source} marks its episodes itself. Remove columns.{key}.")
        stated = stated_ends(steps.values)
        assert stated is not None
        _refuse_changes_of_owner(steps, ends := stated | steps.flag("stop"))
        return ends
    if layout.ends is not None and "user" in steps.values:
        # An end at each change of owner would let one owner's rows split another's episode.
        owners = codes_by_appearance(steps.values["user"])
        if (np.diff(owners) < 0).any():
            steps.reorder(np.argsort(owners, kind="stable"))
    if "stop" not in steps.values and layout.episode_length != 1:
        refuse_interleaved(steps)
    if env is None and has_no_marks(steps, layout):
        return one_episode_a_row(steps)
    cutter = _Cutter(steps, layout, env)
    ends = np.empty(len(steps), dtype=bool)
    ends[cutter.order] = cutter.ends()
    _refuse_changes_of_owner(steps, ends)
    return ends


def end_flags(steps: Steps) -> Flags:
    """[N] the rows whose flags end an episode. In RLDS a termination may be flagged a row before that."""
    return steps.flag("done") if steps.follows_rlds() else steps.flag(*FLAG_ROLES)


def breaks(observations: Floats, next_observations: Floats, order: Order = slice(None)) -> Flags:
    """[N] True where the stored next observation is not that of the following row, in `order`."""
    found = np.zeros(len(observations), dtype=bool)
    for rows in row_blocks(len(observations) - 1, observations.shape[1]):
        later = slice(rows.start + 1, rows.stop + 1)
        stored = next_observations[rows if isinstance(order, slice) else order[rows]]
        shown = observations[later if isinstance(order, slice) else order[later]]
        suspects = np.flatnonzero((stored != shown).any(axis=1))
        close = np.isclose(stored[suspects], shown[suspects], rtol=1e-4, atol=1e-6)
        close = (close | np.isnan(stored[suspects]) | np.isnan(shown[suspects])).all(axis=1)
        found[rows.start + suspects[~close]] = True
    return found


class _Cutter:
    """Cuts a log that has no episode field. All arrays are in `order`, which puts each owner's rows together.

    So no row of another owner stands between two of one owner's, whatever the order in the file.
    """

    def __init__(self, steps: Steps, layout: Layout, env: str | None) -> None:
        self.steps, self.layout, self.env = steps, layout, env
        self.owners = steps.values.get("user")
        self.order: Order = slice(None)
        self.owner_ends = ends_from_lengths(np.array([len(steps)]))
        if self.owners is not None:
            self.order = np.argsort(self.owners, kind="stable")
            self.owner_ends = last_of_runs(self.owners[self.order])
        self.flagged: Flags = end_flags(steps)[self.order]
        self.timed_out = steps.flag(*_TIME_OUT_ROLES)[self.order]
        self.restarts = self._restarts()

    def ends(self) -> Flags:
        steps, layout = self.steps, self.layout
        ends: Flags = self._flagged_ends() | self.restarts | self.owner_ends | steps.flag("stop")[self.order]
        if layout.ends == "breaks":
            if "next_obs" not in steps.values:
                raise UserError(f"{steps.source} has no next observations. Remove columns.ends=breaks.")
            ends |= self._breaks()
        marked = self.timed_out | self.restarts
        if layout.episode_length is not None:
            if marked.any():
                raise UserError(f"{steps.source} marks its episodes itself. Remove columns.episode_length.")
            return _cut_at_length(ends, layout.episode_length)
        if layout.ends is not None:
            return ends
        if self.owners is not None and "step" not in steps.values and marked.any():
            self._refuse_unmarked_handovers()
        if steps.values.keys() & _TIME_OUT_ROLES:
            marked |= self.flagged  # Beside a field for time-outs, every end may be a termination.
        unmarked = ~self._anywhere_in_owner(marked) & ("step" not in steps.values or self.owners is None)
        if unmarked.any():
            return self._inferred(ends, unmarked)
        if not (self.timed_out | self.restarts).any():
            self._check_for_missing_time_outs(ends)
        elif self.owners is None and not (self.restarts | steps.flag("truncated")).any():
            self._refuse_done_past_the_limit(ends)
        return ends

    def _flagged_ends(self) -> Flags:
        if self.layout.after_end not in ("drop", "keep"):
            return self.flagged
        # The user says that flags stay set, so a run of them is one end.
        truncated = self.steps.flag("truncated")[self.order]
        return (self.flagged & ~on_next_row(self.flagged)) | (truncated & ~on_next_row(truncated))

    def _restarts(self) -> Flags:
        steps, restarts = self.steps, np.zeros(len(self.steps), dtype=bool)
        if "step" not in steps.values:
            return restarts
        step = steps.values["step"]
        back = (step[1:] <= step[:-1]) & (step[1:] != step.min()) & ~steps.flag("stop")[:-1]
        if (back := back if self.owners is None else back & ~last_of_runs(self.owners)[:-1]).any():
            problem = (
                "neither increases nor restarts. Put the rows in order, or say which 'episode' each is in"
            )
            raise steps.error("step", back.argmax() + 1, problem)
        step = step[self.order]
        restarts[:-1] = step[1:] <= step[:-1]
        stops = self.owner_ends | steps.flag("stop")[self.order]
        early = self.flagged & ~restarts & ~stops
        if (
            (restarts & ~stops).any()
            and early.any()
            and not (self.layout.after_end or self.layout.reset_rows)
        ):
            raise UserError(
                f"{steps.source}: an end flag is set at {self._where(early)}, but the step counter goes on "
                "after it. If the rows after an end are padding, set columns.after_end=drop; if each flag "
                "ends an episode, set columns.after_end=new."
            )
        return np.asarray(restarts & ~stops)

    def _inferred(self, ends: Flags, unmarked: Flags) -> Flags:
        """`ends`, completed on the `unmarked` rows: at breaks, or failing those at the time limit."""
        steps, has_next = self.steps, "next_obs" in self.steps.values
        broken = self._breaks() & unmarked & ~ends if has_next else np.zeros_like(ends)
        if 2 * broken.sum() > (~ends).sum():
            raise UserError(
                f"{steps.source} does not mark its episodes, and most rows do not continue the row before, "
                f"so they look shuffled. Store the steps in order. {_REMEDY} "
                "If each row is an episode, set it to 1."
            )
        unbroken = unmarked & ~self._anywhere_in_owner(broken)
        horizon = _horizon(self.env) if unbroken.any() else None
        timed = _cut_at_length(ends, horizon) & unbroken & ~ends if horizon else np.zeros_like(ends)
        if self.owners is None:
            self._refuse_guesses(ends, broken, timed, horizon)
        for added, how in (
            (broken, "where the next observation is not the following row's"),
            (timed, f"at the time limit of {self.env}, {horizon} steps"),
        ):
            if added.any():
                steps.warnings.append(
                    f"Where the data records no time-outs, {added.sum():,} episode ends were placed {how}. "
                    f"Check that {(ends | broken | timed).sum():,} is the true number of episodes."
                )
        if not has_next and horizon is None and self.flagged.any() and not ends.all():
            steps.warnings.append(
                "Where the data records no time-outs, an episode that was cut short is joined to the "
                f"one after it, and the two count as one. {_REMEDY}"
            )
        return ends | broken | timed

    def _refuse_guesses(self, ends: Flags, broken: Flags, timed: Flags, horizon: int | None) -> None:
        """Without owners, a wrong end splits a unit or joins two, so only the user can choose the rule."""
        steps, is_strict = self.steps, not self.layout.reading.lenient
        unmarked = f"{steps.source} has unmarked episodes: no time-out is set and no step restarts"
        as_marked = "To cut only at its flags, set columns.ends=marks."
        if broken.any() and (is_strict or _can_mark_every_end(steps)):
            raise UserError(
                f"{unmarked}, but the observations break off {broken.sum():,} times, first at "
                f"{self._where(broken)}. If episodes end there, and nowhere else is a row missing, set "
                f"columns.ends=breaks. {as_marked}"
            )
        if timed.any():
            # One short episode would shift every later cut, so only the user can vouch for the length.
            raise UserError(
                f"{unmarked}, yet they outlast the {horizon} steps of {self.env}. If every episode without a "
                f"flag has that length, set columns.episode_length={horizon}. {as_marked}"
            )
        if horizon is None and not broken.any() and not self.flagged.any():
            raise UserError(
                f"{steps.source} does not say where its episodes end, and no env is given. {_REMEDY}"
            )
        if is_strict and not self._would_show_unmarked_ends(ends):
            raise UserError(
                f"{steps.source} marks only terminations, so an episode that was cut short would be joined "
                f"to the next. If every episode terminates, set columns.ends=marks. {_REMEDY}"
            )

    def _would_show_unmarked_ends(self, ends: Flags) -> bool:
        """Whether no row could hide one, or the observations break off at each end that is marked."""
        if ends.all() or not ends[:-1].any():
            return True
        return "next_obs" in self.steps.values and bool(2 * (self._breaks() & ends).sum() > ends[:-1].sum())

    def _check_for_missing_time_outs(self, ends: Flags) -> None:
        horizon = _horizon(self.env)
        if horizon is None or (_cut_at_length(ends, horizon) == ends).all():
            return
        finding = (
            f"marks no time-out, yet has episodes that outlast the {horizon} steps of {self.env}. "
            "Add an 'episode' field, or set columns.episode_length to the true time limit."
        )
        # With owners, joined episodes still lie in the right unit.
        if self.owners is None:
            raise UserError(f"{self.steps.source} {finding}")
        self.steps.warnings.append(f"The data {finding}")

    def _refuse_done_past_the_limit(self, ends: Flags) -> None:
        """Many logs call a termination `done`, and leave time-outs unmarked."""
        steps = self.steps
        horizon = None if self.layout.reading.lenient else _horizon(self.env)
        # An episode may have a row for its reset or its final observation too.
        if horizon and (late := _cut_at_length(ends, horizon + 1) & ~ends).any():
            name = steps.names["done"][0]
            raise UserError(
                f"{steps.source}: an episode outlasts the {horizon} steps of {self.env} at "
                f"{steps.where(late)}. If {name!r} is not set at time-outs, set columns.terminated={name} "
                f"columns.episode_length={horizon}. If it marks every end, set columns.ends=marks."
            )

    def _refuse_unmarked_handovers(self) -> None:
        """In a log that marks time-outs, an owner stops without a flag only where the observations break."""
        steps = self.steps
        excused = steps.flag(*FLAG_ROLES, "stop")
        if "next_obs" in steps.values and (last_of_runs(steps.values["user"]) & ~excused)[:-1].any():
            excused |= breaks(steps.values["obs"], steps.values["next_obs"])
        _refuse_changes_of_owner(steps, excused)

    def _breaks(self) -> Flags:
        return breaks(self.steps.values["obs"], self.steps.values["next_obs"], self.order)

    def _anywhere_in_owner(self, rows: Flags) -> Flags:
        starts = np.flatnonzero(on_previous_row(self.owner_ends, first=True))
        return np.repeat(np.logical_or.reduceat(rows, starts), np.diff(starts, append=len(rows)))

    def _where(self, rows: Flags) -> str:
        in_file = np.empty_like(rows)
        in_file[self.order] = rows
        return self.steps.where(in_file)


def _can_mark_every_end(steps: Steps) -> bool:
    return bool(steps.values.keys() & {"step", *_TIME_OUT_ROLES})


def _refuse_changes_of_owner(steps: Steps, ends: Flags) -> None:
    if "user" in steps.values and (changes := (last_of_runs(steps.values["user"]) & ~ends)[:-1]).any():
        remedy = "Give each episode one owner"
        if not states_its_ends(steps):
            key = "breaks" if "next_obs" in steps.values else "marks"
            remedy += (
                f", and keep its rows together. To read each owner's rows in one run, set columns.ends={key}"
                ", or if each row is one decision, columns.episode_length=1"
            )
        place = steps.where(changes, offset=1)
        raise UserError(
            f"{steps.source}: the {steps.names['user'][0]!r} changes inside an episode, at {place}. "
            f"{remedy}. If it is no owner, set columns.user=none."
        )


def _horizon(env_id: str | None) -> int | None:
    if env_id is None:
        return None
    with closing(make_env(env_id)) as env:
        return time_limit(env)


def _cut_at_length(ends: Flags, length: int) -> Flags:
    """Also end an episode `length` steps after the last end, as D4RL does."""
    cut, stops = ends.copy(), np.flatnonzero(ends) + 1
    starts = np.concatenate([[0], stops[:-1]])
    for index in np.flatnonzero(stops - starts > length):
        cut[starts[index] + length - 1 : stops[index] : length] = True
    return cut
