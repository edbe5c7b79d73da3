"""Whether two rosters hold some of the same people: by their identifiers, or by content beyond chance."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pdmbrl.privacy.roster import WHOLE_EPISODES, NameColumn, Roster
from pdmbrl.privacy.roster_traits import agree

Rows = NDArray[np.uint32]
Table = NDArray[np.void]

# For each of the few dozen tests below.
_BY_CHANCE = 1e-7
# So long a run of the same comparisons with the same labels is one labeller's, under whatever name.
_ROWS_OF_ONE_LABELLER = 64
_NEARLY_ALL = 0.9
_FEWEST_ROW_BITS = 0.25
_STANDARD_ERRORS = 4
# Steps above this are times since 1970, which do not start again in each log.
_LEAST_TIME = 1e8


@dataclass(frozen=True)
class Overlap:
    """`regrouped` has the units into which the two datasets divide the same records differently."""

    by_content: bool = False
    by_names: bool = False
    regrouped: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.by_content or self.by_names


def overlap(one: Roster, other: Roster) -> Overlap:
    """The rosters must have been made with one key."""
    if one.description.kind != other.description.kind:
        return Overlap()
    large, small = (one, other) if one.offsets[-1] >= other.offsets[-1] else (other, one)
    shared = list(_shared_content(large, small))
    by_content = bool(shared) or _are_too_alike(large, small)
    by_names = any(_name_the_same(large, small, *roles) for roles in product(large.names, small.names))
    return Overlap(by_content, by_names, _regrouped(large, small, np.hstack(shared)) if shared else ())


@dataclass(frozen=True)
class _Tier:
    """The marks of at least `bits`, with what chance is taken to give them where none repeats."""

    bits: float
    least_expected: float
    duplicates: int = 0
    """So many repeats are put down to duplicated records."""


def _tiers(comparisons: int) -> tuple[_Tier, ...]:
    """Some thirty common marks are needed, three rare ones, or one that is far too rare for any doubt."""
    bits = math.log2(comparisons)
    return (
        _Tier(0, 8),
        _Tier(bits + 16, 0.005),
        _Tier(2 * bits + 40, 0),
        _Tier(4 * bits + 80, 0, duplicates=2),
    )


def _shared_content(large: Roster, small: Roster) -> Iterator[Rows]:
    """For each test that finds more than chance gives, [2, marks]: where each holds the surest of them.

    Of the marks that occur just twice in all, strangers have at most 2 sqrt(a b) between them, where a and b
    are the numbers within each (Cauchy-Schwarz). That holds however coarse the values are.
    """
    descriptions = large.description, small.description
    for name in large.marks.keys() & small.marks.keys():
        mine, theirs = (description.families[name] for description in descriptions)
        if all(each.shares_content for each in descriptions) and mine.rows < _ROWS_OF_ONE_LABELLER:
            continue
        ours, others = _common(large.marks[name], small.marks[name])
        once = (large.marks[name]["count"][ours] == 1) & (small.marks[name]["count"][others] == 1)
        between = large.marks[name][ours[once]], small.marks[name][others[once]]
        if not once.any():
            continue
        rate = min(mine.rate, theirs.rate)
        rare = (
            _rare(large.marks[name], ours, rate / mine.rate),
            _rare(small.marks[name], others, rate / theirs.rate),
        )
        sizes = [_size(roster, name) for roster in (large, small)]
        ratio = max(sizes[1] / sizes[0], (len(rare[1]) + once.sum()) / (len(rare[0]) + once.sum()))
        twice = [marks[marks["count"] == 2] for marks in rare]
        for tier in _tiers(math.prod(sizes)):
            rows = np.stack([marks["row"][between[0]["bits"] >= tier.bits] for marks in between])
            within = [
                _places(roster, marks["row"][marks["bits"] >= tier.bits], mine.rows)
                for roster, marks in zip((large, small), twice, strict=True)
            ]
            expected, found = _expected(within[0], within[1], ratio, tier), _places(small, rows[1], mine.rows)
            if found and special.pdtrc(found - 1, expected) < _BY_CHANCE:
                yield rows if tier.bits and expected < (1 - _NEARLY_ALL) * found else rows[:, :0]


def _expected(within_large: int, within_small: int, ratio: float, tier: _Tier) -> float:
    if within_large + within_small <= tier.duplicates:
        return tier.least_expected
    at_most = (math.sqrt(within_large) + 2) ** 2
    # A small dataset shows few repeats of its own, so the large one's stand for them.
    return max(2 * math.sqrt(at_most * within_small), 2 * at_most * ratio, tier.least_expected)


def _size(roster: Roster, family: str) -> int:
    return len(roster.offsets) - 1 if family == WHOLE_EPISODES else int(roster.offsets[-1])


def _common(one: Table, other: Table) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Where each holds the digests that both do."""
    digests = np.ascontiguousarray(one["digest"])
    places = np.searchsorted(digests, other["digest"])
    inside = np.flatnonzero(places < len(digests))
    shared = inside[digests[places[inside]] == other["digest"][inside]]
    return places[shared], shared


def _rare(marks: Table, common: NDArray[np.intp], share: float) -> Table:
    """A `share` of the marks that the other roster lacks, and that occur at most twice."""
    kept = (marks["count"] <= 2) & (marks["digest"] <= share * 2.0**64)
    kept[common] = False
    return marks[kept]


def _places(roster: Roster, rows: Rows, length: int) -> int:
    """Windows that overlap, or lie in one episode, agree together and so count once."""
    return _distinct(np.searchsorted(roster.offsets, np.sort(rows - rows % length), "right"))


def _distinct(codes: NDArray[np.int64]) -> int:
    """Many times faster than `np.unique`, which hashes."""
    return int(np.count_nonzero(np.diff(np.sort(codes), prepend=-1)))


def _are_too_alike(large: Roster, small: Roster) -> bool:
    """Whether the same episodes occur more nearly equally often than in two samples of strangers."""
    mine, theirs = large.marks[WHOLE_EPISODES], small.marks[WHOLE_EPISODES]
    ours, others = _common(mine, theirs)
    if large.description.shares_content and small.description.shares_content:
        return False
    first, second = mine["count"][ours].astype(float), theirs["count"][others].astype(float)
    if len(mine) == len(theirs) == len(ours) and (first == second).all():
        return True
    sizes = _size(large, WHOLE_EPISODES), _size(small, WHOLE_EPISODES)
    if len(ours) < 2 or first.sum() < _NEARLY_ALL * sizes[0] or (first + second).mean() < 10:
        return False
    scale, freedom = math.sqrt(sizes[1] / sizes[0]), len(ours) - 1
    chi_squared = float(((first * scale - second / scale) ** 2 / (first + second)).sum())
    # A balanced design alone can halve it.
    return bool(chi_squared < freedom / 3 and special.chdtr(freedom, chi_squared) < _BY_CHANCE)


def _name_the_same(large: Roster, small: Roster, role: str, other_role: str) -> bool:
    one, other = large.description.names[role], small.description.names[other_role]
    ours, others = _common(large.names[role], small.names[other_role])
    if not len(ours):
        return False
    mine, theirs = large.names[role][ours], small.names[other_role][others]
    if _have_the_same_rows(int((mine["row"] == theirs["row"]).sum()), len(ours), one.row_bits):
        return not (large.description.shares_content and small.description.shares_content) or _may_be(
            one, other
        )
    differences, shares = mine["traits"] ^ theirs["traits"], (one.trait_shares, other.trait_shares)
    if all(shares) and agree(differences, *shares, _BY_CHANCE):
        return True
    is_related = _have_like_headers(large, small)
    if not (_may_be(one, other) or (is_related and _have_one_role(one, other))):
        return False
    if not (one.is_counter or other.is_counter):
        is_named = one.names_people and other.names_people and one.column == other.column
        return is_related or is_named or not one.is_numeric
    if not (one.names_episodes and other.names_episodes):
        return is_related and not _number_one_period_apart(large, small)
    # Episodes are numbered afresh in every log, so their steps must show that these ones go on.
    if not (is_related and one.has_steps and other.has_steps):
        return False
    if (mine["first"] == theirs["first"]).mean() >= 0.5:
        return False
    if ((mine["next"] == theirs["first"]) | (mine["first"] == theirs["next"])).mean() > 0.5:
        return True
    if one.names_people or other.names_people:
        return not _coincide(one, other, errors=0)
    # With a name of its own, such as `home_id`, the column may be all that tells people apart.
    stands_for_owners = one.column and other.column and len(large.names) == len(small.names) == 1
    return bool(stands_for_owners) and not _coincide(one, other, _STANDARD_ERRORS)


def _coincide(one: NameColumn, other: NameColumn, errors: float) -> bool:
    """Whether the two logs' episodes share half their time, in the mean.

    The same people would then have rows in common, which their content shows.
    """
    if one.period is None or other.period is None:
        return False
    periods = one.period, other.period
    shared = min(each.last for each in periods) - max(each.first for each in periods)
    slack = errors * math.hypot(*(each.error for each in periods))
    return shared + slack >= min(each.last - each.first for each in periods) / 2


def _number_one_period_apart(large: Roster, small: Roster) -> bool:
    """Whether both give the same numbers to owners and to episodes of the same dates, as two sites would."""
    if not large.names.keys() == small.names.keys() == {"user", "episode"}:
        return False
    for role in large.names:
        tables = large.names[role], small.names[role]
        if len(_common(*tables)[0]) < _NEARLY_ALL * min(map(len, tables)):
            return False
    one, other = (roster.description.names["episode"] for roster in (large, small))
    are_dates = one.period is not None and one.period.first > _LEAST_TIME
    return are_dates and _coincide(one, other, _STANDARD_ERRORS)


def _have_the_same_rows(agreeing: int, shared: int, bits: float) -> bool:
    chance = 2.0 ** -min(bits, 16)
    is_telling = bits >= _FEWEST_ROW_BITS and agreeing >= _NEARLY_ALL * shared
    return is_telling and bool(special.bdtrc(agreeing - 1, shared, chance) < _BY_CHANCE)


def _may_be(one: NameColumn, other: NameColumn) -> bool:
    """Whether the two columns may name the same things. Patient 7 is not driver 7, nor is it stay 7."""
    if one.column and one.column == other.column:
        return True
    are_numbers = one.is_numeric or one.is_counter or other.is_counter
    return _have_one_role(one, other) and not (one.column and other.column and are_numbers)


def _have_one_role(one: NameColumn, other: NameColumn) -> bool:
    return (one.names_people and other.names_people) or (one.names_episodes and other.names_episodes)


def _have_like_headers(one: Roster, other: Roster) -> bool:
    if not (fewer := min(len(one.header), len(other.header))):
        return one.description.shape == other.description.shape
    return 2 * len(np.intersect1d(one.header, other.header)) > fewer


def _regrouped(large: Roster, small: Roster, rows: Rows) -> tuple[str, ...]:
    """The units of which one in either dataset holds records of several in the other."""
    rosters = large, small
    rows = rows[:, np.argsort(rows[0])]  # Sorted, they are found far sooner.
    episodes = [
        np.searchsorted(each.offsets, own, "right") - 1 for each, own in zip(rosters, rows, strict=True)
    ]
    regrouped = []
    for unit in sorted(large.description.partitions.keys() & small.description.partitions.keys()):
        first, second = (
            own if unit == "trajectory" else each.owners[own].astype(np.int64)
            for each, own in zip(rosters, episodes, strict=True)
        )
        pairs = _distinct(first << 32 | second)
        fewest = min(_distinct(first), _distinct(second))
        if _NEARLY_ALL**2 * pairs > fewest + 1:
            regrouped.append(unit)
    return tuple(regrouped)
