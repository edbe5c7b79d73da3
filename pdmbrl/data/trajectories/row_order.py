"""Signs that sorting by the step would put rows in the wrong order. They only ever refuse.

Clocks are put back, hours and weeks start again, and 2024.10 follows 2024.9. Rows that stand in the order of
their steps are not looked at.
"""

import bisect
import zoneinfo
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdmbrl.data.tables.step_forms import Form, Forms
from pdmbrl.data.trajectories.dataset import Flags, Integers
from pdmbrl.data.trajectories.steps import Steps, last_of_runs, on_next_row, on_previous_row

_HOUR = 3600e6
_DAY = 24 * _HOUR
_QUARTER = timedelta(minutes=15)
_YEARS_WITH_RULES = range(1970, 2100)
# How many units a clock or a calendar counts before it starts again.
_CYCLES = (7, 12, 24, 28, 29, 30, 31, 52, 53, 60, 365, 366, 1440, 2400, 86_400)
# DDMMYYYY is below this, and seconds since 1970 are above it.
_LARGEST_CYCLIC = 1e8
_MOST_PERIODS = 53
_REMEDY = (
    "If each episode's rows stand in the right order, set columns.order=rows; to sort them by this column "
    "as it is, set columns.order=step"
)


@dataclass(frozen=True)
class _Unsorted:
    """The M rows of the episodes whose steps do not rise: by episode, and within each as they are stored."""

    steps: NDArray[np.float64]
    forms: Forms
    firsts: Flags
    all_forms: int
    """The flags that any row of the log has."""
    pairs_fall_by_chance: bool
    """Whether the log's episodes of two rows fall about as often as shuffled ones would."""

    @cached_property
    def episodes(self) -> Integers:
        return np.cumsum(self.firsts) - 1

    @cached_property
    def drops(self) -> NDArray[np.float64]:
        """[M] how far each row's step is below that of the row before, and 0 on an episode's first."""
        return np.where(self.firsts, 0, np.roll(self.steps, 1) - self.steps)

    @cached_property
    def by_step(self) -> Integers:
        return np.lexsort([self.steps, self.episodes])

    @cached_property
    def lengths(self) -> Integers:
        return np.bincount(self.episodes)[self.episodes]

    def over_episode(self, function: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
        """[M] the sum or the extreme of each row's episode."""
        return np.asarray(function.reduceat(values, np.flatnonzero(self.firsts))[self.episodes])

    def has(self, form: Form) -> Flags:
        return (self.forms & form.value).astype(bool)

    def differs(self, form: Form) -> Flags:
        """[M] the rows that differ in this from the row before."""
        return ~self.firsts & (self.has(form) ^ np.roll(self.has(form), 1))

    def rises_evenly(self, unit: float) -> Flags:
        """[M] whether the sorted episode is a plain counter, and not one whole turn of a clock."""
        rises = np.diff(self.steps[self.by_step], prepend=0) / unit
        least = self.over_episode(np.minimum, np.where(self.firsts, np.inf, rises))
        most = self.over_episode(np.maximum, np.where(self.firsts, 0, rises))
        is_even = np.isclose(least, most, rtol=1e-3) & (self.lengths > 2)
        return np.asarray(is_even & ~np.isin(most * self.lengths, _CYCLES))

    def explaining(self, explained: Flags) -> Flags:
        """The falls that are `explained`, if nearly all are. In a shuffled log, few are."""
        falls = self.drops > 0
        found = falls & explained & ~on_previous_row(falls) & ~on_next_row(falls)
        found &= (self.lengths > 2) | (not self.pairs_fall_by_chance)
        return np.asarray(found & (4 * found.sum() > 3 * falls.sum()))


def refuse_doubtful_order(steps: Steps) -> None:
    """For rows as they are stored, with a `step`, its `step_form`, an `episode` and perhaps a `user`."""
    keys = [steps.values[role] for role in ("user", "episode") if role in steps.values]
    rows = np.lexsort(keys)
    firsts = on_previous_row(np.logical_or.reduce([last_of_runs(key[rows]) for key in keys]), first=True)
    values, forms = steps.values["step"][rows], steps.values["step_form"]
    if values.dtype.kind in "mM":
        values = values.astype(f"{values.dtype.kind}8[us]").astype(np.int64)
    values, episodes = values.astype(np.float64), np.cumsum(firsts) - 1
    unsorted = np.bincount(episodes, ~firsts & (values <= np.roll(values, 1))) > 0
    if not (kept := unsorted[episodes]).any():
        return
    pairs, rows = unsorted[np.bincount(episodes) == 2], rows[kept]
    all_forms, by_chance = int(np.bitwise_or.reduce(forms)), bool(3 * pairs.sum() > len(pairs))
    log = _Unsorted(values[kept], forms[rows], firsts[kept], all_forms, by_chance)
    for find, problem in (_DOUBTS_OF_TIMES if all_forms & Form.TIME else _DOUBTS_OF_NUMBERS).items():
        if (found := find(log)).any():
            raise steps.error("step", rows[found.argmax()], f"{problem}. {_REMEDY}")


def _in_repeated_hour(log: _Unsorted) -> Flags:
    """Two rows lie in an hour that some time zone has twice, and the episode is not simply reversed."""
    is_reversed = log.over_episode(np.minimum, log.firsts | (log.drops > 0)) & (log.lengths > 2)
    times, found = log.steps[log.by_step], np.zeros_like(log.firsts)
    is_close = np.diff(times, prepend=0) < _HOUR
    later = np.flatnonzero(is_close & ~log.firsts & ~is_reversed & ~log.has(Form.ZONED) & ~_keeps_time(log))
    years = times[later].astype(np.int64).astype("M8[us]").astype("M8[Y]").astype(int) + 1970
    for year in np.intersect1d(years, _YEARS_WITH_RULES).tolist():
        own = later[years == year]
        for start, stop in _repeated_hours(year):
            found[log.by_step[own[(times[own - 1] >= start) & (times[own] < stop)]]] = True
    return found


def _keeps_time(log: _Unsorted) -> Flags:
    """[M] whether the sorted episode has one interval for hours. A clock that went back would upset that."""
    rises = np.where(log.firsts, np.inf, np.diff(log.steps[log.by_step], prepend=0))
    least = log.over_episode(np.minimum, rises)
    regular = log.over_episode(np.add, (rises == least).astype(np.int64))
    return np.asarray((4 * regular >= 3 * log.lengths) & (regular * least > 2 * _HOUR))


@cache
def _repeated_hours(year: int) -> set[tuple[float, float]]:
    """From when to when any zone's clocks show the same times twice, in microseconds since 1970."""
    first, fortnight, found = datetime(year, 1, 1), 14 * 96, set()
    for zone in _zones():

        def lag(quarter: int, zone: zoneinfo.ZoneInfo = zone) -> timedelta:
            return -(zone.utcoffset(first + quarter * _QUARTER) or timedelta())

        for low in range(0, 27 * fortnight, fortnight):
            if timedelta() < (shift := lag(low + fortnight) - lag(low)) <= timedelta(hours=1):
                quarter = low + bisect.bisect(range(low, low + fortnight), lag(low), key=lag)
                stop = first + quarter * _QUARTER - datetime(1970, 1, 1)
                found.add(((stop - shift).total_seconds() * 1e6, stop.total_seconds() * 1e6))
    return found


@cache
def _zones() -> list[zoneinfo.ZoneInfo]:
    return [zoneinfo.ZoneInfo(name) for name in zoneinfo.available_timezones()]


def _on_twelve_hour_clock(log: _Unsorted) -> Flags:
    days, hours = log.steps // _DAY, log.steps % _DAY // _HOUR
    if not 1 <= hours.min() <= hours.max() <= 12:
        return np.zeros_like(log.firsts)
    return log.explaining((days == np.roll(days, 1)) & (log.drops >= 3 * _HOUR) & ~log.rises_evenly(_HOUR))


def _may_have_lost_a_zero(log: _Unsorted) -> Flags:
    is_january = log.steps.astype(np.int64).astype("M8[us]").astype("M8[M]").astype(int) % 12 == 0
    return np.asarray(log.has(Form.ONE_DECIMAL) & is_january & (not log.all_forms & Form.TRAILING_ZERO))


def _counts_after_the_point(log: _Unsorted) -> Flags:
    """By the spelling where the file has one, and else by values that only such a count would take."""
    if log.all_forms & Form.TRAILING_ZERO and log.all_forms & Form.ONE_DECIMAL:
        return ~log.firsts & (log.drops >= 0)
    wholes, exact = np.divmod(log.steps, 1)
    hundredths = np.rint(100 * exact)
    is_short = hundredths % 10 == 0
    counts = np.where(is_short, hundredths // 10, hundredths)
    could_count = (
        (abs(100 * exact - hundredths) < 0.05) & (is_short | (counts > 10)) & (counts <= _MOST_PERIODS)
    )
    if not could_count.all() or not (is_short & (counts > 1)).any():
        return np.zeros_like(log.firsts)
    are_years = 1900 <= wholes.min() <= wholes.max() < 2100 and counts.min() > 0 and counts.max() > 4
    if are_years or (counts == 11).any():
        return ~log.firsts & (log.drops >= 0)
    return log.explaining((wholes == np.roll(wholes, 1)) & (np.roll(counts, 1) == 9) & (counts == 1))


def _starts_again(log: _Unsorted) -> Flags:
    largest = log.over_episode(np.maximum, log.steps)
    is_far = 2 * log.drops > largest - log.over_episode(np.minimum, log.steps)
    is_counter = log.rises_evenly(1) | (log.drops == 1)
    return log.explaining(is_far & (largest < _LARGEST_CYCLIC) & ~is_counter)


_DOUBTS_OF_TIMES = {
    lambda log: log.has(Form.CYCLIC) & ~log.firsts & (log.drops >= 0): (
        "is no later than the row before, and date_format lacks the year or the half of the day (%I with "
        "%p), so it may be past noon, midnight or New Year"
    ),
    lambda log: log.differs(Form.ZONED): (
        "is in an episode with times that have a time zone and times that have none, so their order is open. "
        "Write the zone on all of them or on none"
    ),
    lambda log: log.differs(Form.YEAR_LAST): (
        "is in an episode whose dates are out of order and spelt in two ways, as when a spreadsheet has "
        "exchanged day and month in some. Spell them alike, and give their date_format"
    ),
    _in_repeated_hour: (
        "has no time zone, and lies in an hour that comes twice where the clocks go back in autumn, so its "
        "order is open. Write the times with their offset, such as +01:00"
    ),
    _on_twelve_hour_clock: "goes back by hours within a day, as on a 12-hour clock without am and pm",
    _may_have_lost_a_zero: "ends in .1, which is also what a spreadsheet makes of .10, so its order is open",
}
_DOUBTS_OF_NUMBERS = {
    _counts_after_the_point: (
        "seems to count months, weeks or versions after its point, but as a number 2024.10 comes before "
        "2024.9. For months stored as text, set date_format=%Y.%m"
    ),
    _starts_again: (
        "falls back among rows that otherwise rise, as hours do past midnight, or weeks at New Year"
    ),
}
