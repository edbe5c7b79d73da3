"""From states and the actions taken there to a few rules: a tree that is grown, rounded and then pruned."""

import math
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pdmbrl.models.policy import Policy
from pdmbrl.models.rules import Condition, Rule, RuleList, Setting, state_columns
from pdmbrl.tasks.column_names import NO_OBSERVATION
from pdmbrl.tasks.schema import MOST_ONE_HOT, Column

Table: TypeAlias = NDArray[Any]
Pruned: TypeAlias = dict[int, tuple[float, list[Rule]]]
"""For each number of leaves, the least loss and the rules that have it."""

_GROWN, _SMALLEST_LEAF = 4, 0.003
# Of the discrete combinations, and of the targets by which a category's values are ranked.
_MOST_CLASSES, _MOST_RANKINGS = 32, 8
# Rounding may move a threshold past this share of its rows, and by this many of their spreads.
_MOVED_SHARE, _MOVED_SPREADS = 0.03, 0.25
# Fewer rules are preferred where they lose no more than this share of the actions' variance.
_NEGLIGIBLE = 0.01
# An amount follows a number if that leaves at most this share of its variance.
_LEFT_BY_A_LINE = 0.6
_FEW_BLANKS = 0.05
# So that an action that hardly varies takes no rules: of a discrete one, and of an amount's range squared.
_LEAST_VARIANCE, _LEAST_OF_THE_RANGE = 0.05, 0.03**2


def fit_rules(states: Table, actions: Table, policy: Policy, most: int) -> RuleList:
    """At most `most`, from `states` [rows, state_dim] and the `policy`'s `actions` [rows, act] there."""
    from sklearn.tree import DecisionTreeRegressor

    columns = state_columns(policy.schema)
    states = np.column_stack(
        [x % c.period if c.period else x for x, c in zip(states.T, columns, strict=True)]
    )
    leaves = _Leaves(states.astype(np.float64), actions.astype(np.float64), policy)
    targets = leaves.targets()
    features = [
        feature
        for place, column in enumerate(columns)
        for feature in _features(place, column, states[:, place], targets)
    ]
    table = np.column_stack([_standardised(feature.values) for feature in features])
    grower = DecisionTreeRegressor(
        max_leaf_nodes=_GROWN * most, min_samples_leaf=_SMALLEST_LEAF, random_state=0
    )
    tree = grower.fit(table, targets).tree_

    def pruned(node: int, rows: Table, path: list[Condition]) -> Pruned:
        settings, loss = leaves.fit(rows)
        best: Pruned = {1: (loss, [Rule(when=_merged(path), then=settings)])}
        if tree.children_left[node] < 0 or len(path) + 1 >= most:
            return best
        feature, limit = features[tree.feature[node]], tree.threshold[node]
        is_left = table[rows, tree.feature[node]] <= limit
        if is_left.all() or not is_left.any():  # Rounding further up has moved the rows.
            return best
        is_left, left, right = feature.split(rows, is_left)
        lefts = pruned(tree.children_left[node], rows[is_left], [*path, left])
        rights = pruned(tree.children_right[node], rows[~is_left], [*path, right])
        for size, (one, first) in lefts.items():
            for more, (other, second) in rights.items():
                if size + more <= most and one + other < best.get(size + more, (math.inf,))[0]:
                    best[size + more] = one + other, first + second
        return best

    found = pruned(0, np.arange(len(states)), [])
    enough = min(loss for loss, _ in found.values()) + _NEGLIGIBLE * len(states)
    rules = found[min(size for size, (loss, _) in found.items() if loss <= enough)][1]
    medians, spreads = np.median(leaves.states, 0), leaves.states.std(0)
    return RuleList(rules=_with_otherwise(rules), blanks=list(map(_rounded, medians, spreads / 10)))


class _Leaves:
    """What a rule does for some rows, and what that loses: a variance of 1 for each action, at first."""

    def __init__(self, states: Table, actions: Table, policy: Policy) -> None:
        self.states, self.actions, schema = states, actions, policy.schema
        self._columns = schema.actions
        self._amounts, self._ranges = schema.continuous_actions, policy.action_high - policy.action_low
        self._numbers = [
            place
            for place, column in enumerate(state_columns(schema))
            if not (column.is_category or column.period or _is_idle(column))
        ]
        discrete = [place for place, column in enumerate(schema.actions) if column.is_category]
        self._classes = np.zeros(len(states), np.int64)
        if discrete:
            self._classes = np.unique(actions[:, discrete], axis=0, return_inverse=True)[1].reshape(-1)
        chances = np.bincount(self._classes) / len(states)
        self._common = np.argsort(-chances, kind="stable")[:_MOST_CLASSES]
        self._impurity = max(1 - float(np.square(chances).sum()), _LEAST_VARIANCE)
        self._variances = np.maximum(actions.var(0), _LEAST_OF_THE_RANGE * self._ranges**2) + 1e-300

    def targets(self) -> Table:
        """[rows, targets]: the discrete choice, one-hot, and what a lone rule would miss of each amount."""
        rows = np.arange(len(self.states))
        missed = [self._line(rows, place)[1] / math.sqrt(self._variances[place]) for place in self._amounts]
        return np.column_stack(
            [(self._classes[:, None] == self._common) / math.sqrt(self._impurity), *missed]
        )

    def fit(self, rows: Table) -> tuple[list[Setting], float]:
        is_usual = self._classes[rows] == np.bincount(self._classes[rows]).argmax()
        usual = zip(self._columns, self.actions[rows[is_usual.argmax()]], strict=True)
        # A listed 0.1 is not quite the float32 that stands for it.
        settings = [
            Setting(value=min(c.codes, key=lambda x: abs(x - code), default=0.0)) for c, code in usual
        ]
        loss = float((~is_usual).sum()) / self._impurity
        for place in self._amounts:
            settings[place], missed = self._line(rows, place)
            loss += float(np.square(missed).sum() / self._variances[place])
        return settings, loss

    def _line(self, rows: Table, place: int) -> tuple[Setting, Table]:
        """A round constant, or a round line in the one number that suits best, and its errors [rows]."""
        amounts, grain = self.actions[rows, place], float(self._ranges[place]) / 100
        setting, given = Setting(value=0.0), np.zeros(len(rows))
        if self._numbers and amounts.std() > grain:
            numbers = self.states[rows][:, self._numbers]
            covariances = (amounts - amounts.mean()) @ (numbers - numbers.mean(0)) / len(rows)
            slopes = covariances / (numbers.var(0) + 1e-300)
            best = int((slopes * covariances).argmax())
            if slopes[best] * covariances[best] >= (1 - _LEFT_BY_A_LINE) * amounts.var():
                slope = float(f"{slopes[best]:.2g}")
                setting = Setting(value=0.0, slope=slope, place=self._numbers[best])
                given = slope * numbers[:, best]
        value = _rounded((amounts - given).mean(), grain)
        return setting.model_copy(update={"value": value}), amounts - given - value


@dataclass(frozen=True)
class _Feature:
    """What the tree may split by: a number itself, or a score for each of a category's values."""

    place: int
    column: Column
    values: Table
    scores: Table | None = None
    """[listed values + 1], with that of every other value last."""

    def split(self, rows: Table, is_left: Table) -> tuple[Table, Condition, Condition]:
        """The `rows` that go left once the split is rounded, and the conditions for left and right."""
        values, place = self.values[rows], self.place
        if self.scores is None:
            limit = _round_threshold(values, is_left)
            is_left = values < np.float32(limit)
            return is_left, Condition(place=place, below=limit), Condition(place=place, at_least=limit)
        goes_left = self.scores <= values[is_left].max()
        codes = np.array(self.column.codes)[goes_left[:-1] != goes_left[-1]].tolist()
        left, right = (
            Condition(place=place, codes=codes, unless=bool(unless))
            for unless in (goes_left[-1], not goes_left[-1])
        )
        return is_left, left, right


def _features(place: int, column: Column, given: Table, targets: Table) -> list[_Feature]:
    if not column.is_category or not column.codes:
        return [_Feature(place, column, given * (not (column.is_category or _is_idle(column))))]
    codes, size = np.array(column.codes, np.float32), len(column.codes)
    nearest = np.searchsorted(codes, given).clip(max=size - 1)
    places = np.where(codes[nearest] == given, nearest, size)
    rows = np.bincount(places, minlength=size + 1)
    # Each value by itself, and all of them ranked by a target's mean. A value that never came up is usual.
    tables = list(np.eye(size + 1)[:size]) if size <= MOST_ONE_HOT else []
    tables += [
        (np.bincount(places, target, size + 1) + target.mean()) / (rows + 1)
        for target in targets.T[np.argsort(-targets.var(0))[:_MOST_RANKINGS]]
    ]
    # So a blank goes with the commonest value. A column of two values then reads as one of two.
    if rows[-1] <= _FEW_BLANKS * len(given) * (size == 2):
        tables = [np.append(table[:-1], table[rows[:-1].argmax()]) for table in tables]
    return [_Feature(place, column, table[places], table) for table in tables]


def _is_idle(column: Column) -> bool:
    """What such a column does in the model is only noise."""
    return column.name == NO_OBSERVATION


def _standardised(values: Table) -> Table:
    """scikit-learn takes float32 values within 1e-7 of each other for one."""
    wide = values.astype(np.float64)
    scaled: Table = ((wide - wide.mean()) / (wide.std() + 1e-300)).astype(np.float32)
    return scaled


def _round_threshold(values: Table, is_left: Table) -> float:
    """The roundest number that splits the `values` nearly so, and leaves some on either side."""
    last, first, share = float(values[is_left].max()), float(values[~is_left].min()), float(is_left.mean())
    moved, exact = min(_MOVED_SHARE, share / 4, (1 - share) / 4), (last + first) / 2
    low, high = np.quantile(values, [share - moved, share + moved])
    reach = _MOVED_SPREADS * float(values.std(dtype=np.float64))
    low, high = max(min(low, last), exact - reach), min(max(high, first), exact + reach)
    top = math.ceil(math.log10(max(abs(last), abs(first))))
    for digits in count(-top):
        for halves in (1, 2):
            limit = round(round(exact * halves, digits) / halves, digits + 1) + 0.0
            if low < np.float32(limit) <= high and values.min() < np.float32(limit):
                return limit
        if digits + top > 9:
            break
    return first


def _rounded(value: float, grain: float) -> float:
    """To the largest power of ten within the `grain`."""
    if grain <= 0:
        return float(f"{value:.6g}")
    return round(float(value), -math.floor(math.log10(grain))) + 0.0


def _merged(path: list[Condition]) -> list[Condition]:
    """One condition for each place."""
    by_place: dict[int, Condition] = {}
    for new in path:
        old = by_place.get(new.place)
        if old and new.codes:
            listed, other = (new, old) if old.unless else (old, new)
            ours, theirs = set(listed.codes), set(other.codes)
            codes = ours | theirs if listed.unless else ours - theirs if other.unless else ours & theirs
            new = Condition(place=new.place, codes=sorted(codes), unless=listed.unless)
        elif old:  # A later threshold lies inside the earlier ones.
            new = old.model_copy(update=new.model_dump(exclude_defaults=True))
        by_place[new.place] = new
    return list(by_place.values())


def _with_otherwise(rules: list[Rule]) -> list[Rule]:
    """The leaves never overlap, so those with the most repeated action can be one rule, which comes last."""
    actions = [rule.then for rule in rules]
    usual = max(reversed(actions), key=actions.count)
    return [*(rule for rule in rules if rule.then != usual), Rule(when=[], then=usual)]
