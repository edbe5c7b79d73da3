"""From the noised means of a policy's scores to its gain, with all that the gain may be off by."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from pdmbrl.estimates.doubly_robust import Support
from pdmbrl.estimates.logged import Logged
from pdmbrl.estimates.means import Mean
from pdmbrl.models.judgement import Basis

Doubt = Literal[
    "few_units",
    "unseen_rewards",
    "no_weights",
    "actions",
    "states",
    "strays",
    "memory",
    "cutting",
    "disagreement",
]

Harm = Literal["loss", "untried"]

# A policy gets no figure with more of its actions, states or replayed steps beyond the logs, or its
# mean state more deviations away.
_MOST_BEYOND, _MOST_DRIFTED, _MOST_STRAYED, _FURTHEST_STATE = 0.15, 0.04, 0.3, 2.5
# In standard errors: a check that lies further out has found something.
_CLEAR = 2.5
# Deviations that are allowed for what is fitted, as shares: of the gain in one step, of the interplay between
# steps, of what the fitted values had to make up for, and of each episode's replayed gain.
_OF_THE_GAIN, _OF_A_CORRECTION, _OF_THE_BALANCE, _OF_A_REPLAY = 0.13, 0.45, 0.5, 0.2
# Below a loss, likewise. The second is multiplied by the share of the steps that lie beyond the logs.
_OF_A_LOSS, _OF_A_LOSS_BEYOND = 0.7, 5.0
# A model draws a runaway state back towards the logs, and so hides how far it would stray.
_OF_A_REPLAYED_LOSS = 2.0
# A group is on untried ground with more of its steps beyond its logs, and this many times the share of all.
_UNTRIED, _OF_ALL = 0.04, 2.0
_NONE = Mean(0.0, 0.0)


@dataclass(frozen=True)
class Finding:
    """`allowance` is a deviation. `also` are other gains that the interval must take in."""

    basis: Basis
    gain: Mean
    allowance: float
    beyond: float
    compounds: bool
    """Whether episodes have several steps."""
    ahead: int | None = None
    """The steps after which an action is taken to have no effect."""
    doubt: Doubt | None = None
    also: tuple[float, ...] = ()
    slopes_down: bool = False
    """Whether the real returns clearly fall after the policy's actions, whatever states it reaches."""
    is_reward: bool = True
    """If not, a rise may be a loss too."""
    lasting: float = 1.0
    """The share of the gain that is left if it levels off as far as it may unseen."""

    @property
    def has_figure(self) -> bool:
        return self.doubt in (None, "memory", "cutting", "disagreement")

    def interval(self, quantile: float) -> tuple[float, float]:
        if not self.has_figure:
            return -math.inf, math.inf
        value, usual = self.gain.value, math.hypot(self.gain.error, self.allowance)
        # Both estimators lean towards the logs, so they understate a loss that feeds on itself.
        least = _OF_A_REPLAYED_LOSS if self.basis == "model" else _OF_A_LOSS
        understated = self.compounds * (least + _OF_A_LOSS_BEYOND * self.beyond)
        below = math.hypot(usual, understated * min(value, 0.0))
        above = usual if self.is_reward else math.hypot(usual, understated * max(value, 0.0))
        low, high = (
            value - quantile * below - self.gain.clipping,
            value + quantile * above + self.gain.clipping,
        )
        ends = (low, high, self.lasting * min(max(low, 0.0), high), *self.also)
        return min(ends), max(ends)


def from_weights(found: Mapping[str, Mean], support: Support, ahead: int | None, logs: Logged) -> Finding:
    near, distant, memory, shortfall, distance, cutting = (
        found.get(name, _NONE) for name in ("gain", "distant", "memory", "shortfall", "distance", "cutting")
    )
    # Effects that come much later are left out where they would mostly add noise, and are then a check.
    counts_distant = distant.error <= near.error
    first = near.plus(distant, counts_distant)
    tilt = found.get("tilt", _NONE)
    moved = Mean(
        distance.value * tilt.value, math.hypot(distance.value * tilt.error, distance.error * tilt.value)
    )
    by_rows = found.get("interplay", _NONE).plus(moved, 1)
    memory = Mean(memory.value - moved.value, memory.error)
    # The check on memory counts as far as its error leaves it anything to say.
    likely = (_OF_A_CORRECTION * first.clear_size) ** 2
    second = by_rows.plus(memory, likely / max(likely + 2 * memory.error**2, 1e-300))
    value = first.value + second.value * _weight_of_interplay(first.value, second.value)
    error = math.hypot(first.error, second.error, logs.horizon.error * value)

    is_exact, beyond = support.is_exact, max(support.unlikely, support.outside)
    if shortfall.value > _CLEAR * shortfall.error:
        beyond = min(max(beyond, shortfall.value), 1.0)
    balance, misfit, stakes = (found.get(name, _NONE).clear_size for name in ("balance", "misfit", "stakes"))
    of_the_fits = math.hypot(_OF_THE_BALANCE * balance, misfit)
    # The faults of a fit cancel less over a small group.
    share = _OF_THE_GAIN * math.sqrt((math.sqrt(logs.steps.length) - is_exact) / math.sqrt(support.share))
    allowance = math.hypot(
        share * max(abs(value), 1.5 * stakes),
        _OF_A_CORRECTION * second.clear_size,
        of_the_fits,
        support.drifted * logs.fall,
        beyond * math.hypot(logs.spread, 2 * value),
    )
    finding = Finding(
        "propensities" if is_exact else "weights",
        Mean(value, error, near.clipping),
        allowance,
        max(beyond, support.drifted),
        logs.steps.longest > 1,
        None if counts_distant else ahead,
        slopes_down=first.value < -_CLEAR * math.hypot(first.error, of_the_fits),
        is_reward=logs.is_reward,
        lasting=_lasting(abs(first.value), stakes, logs.spread) if logs.steps.longest > 1 else 1.0,
    )
    doubts: dict[Doubt, bool] = {
        "few_units": not (logs.is_enough and math.isfinite(near.clipping)),
        "unseen_rewards": not math.isfinite(logs.mean.clipping),
        "no_weights": not support.has_weights,
        "actions": beyond > _MOST_BEYOND,
        "states": support.drifted > _MOST_DRIFTED
        or abs(distance.value) - 2 * distance.error > _FURTHEST_STATE,
        "cutting": abs(cutting.value)
        > _CLEAR * math.hypot(cutting.error, _OF_THE_GAIN * logs.horizon.cut_short),
    }
    if doubt := next((name for name, holds in doubts.items() if holds), None):
        return replace(finding, doubt=doubt, also=(0.0,))
    # Over very many steps, the least fault in the weights swamps the check on memory.
    checks = [memory] * (memory.error < abs(value) + _CLEAR * math.hypot(error, allowance))
    checks += [distant] * (not counts_distant)
    plain = first.value + by_rows.value
    others = tuple(
        plain + check.value
        for check in checks
        if abs(check.value) > _CLEAR * math.hypot(check.error, allowance / 2)
    )
    return replace(
        finding, also=others, doubt="memory" if any(other * value < 0 for other in others) else None
    )


def harm_in(group: Finding, whole: Finding) -> tuple[Finding, Harm | None]:
    """Why a group may be harmed, if it may. On untried ground, its interval takes in 0."""
    if group.doubt in ("actions", "states", "strays"):
        return group, "untried"
    if not group.has_figure:
        return group, None
    if min((group.gain.value, *group.also)) < 0:
        return group, "loss"
    if group.beyond > max(_UNTRIED, _OF_ALL * whole.beyond):
        return replace(group, also=(*group.also, 0.0)), "untried"
    return group, None


def _lasting(gain: float, fitted: float, spread: float) -> float:
    """Interplay is measured on the `fitted` effects alone. The rest of a gain may level off, as where each
    step would mend the same fault, and the more so the larger it is beside a return's `spread`.
    """
    return 1 - max(gain - fitted, 0.0) / (gain + spread)


def _weight_of_interplay(first: float, second: float) -> float:
    """Gains that shrink as a policy takes hold may level off, or pass a peak and turn. This is midway."""
    return 1.0 if first * second >= 0 else (1 + first / (first - second)) / 2


def with_replay(
    logged: Finding, found: Mapping[str, Mean], size: float, outside: float, quantile: float
) -> Finding:
    """The narrower of the two findings where they agree. `size` is that of an episode's replayed gain.

    `outside` is the share of the replayed states that lie outside the logged ones.
    """
    strayed = min(max(found["strayed"].value, outside), 1.0)
    if logged.doubt in ("few_units", "unseen_rewards", "no_weights", "memory") or (
        logged.doubt == "actions" and logged.beyond > _MOST_STRAYED
    ):
        return logged
    if strayed > _MOST_STRAYED:
        return replace(logged, doubt="strays", beyond=strayed)
    replayed = Finding(
        "model", found["replayed"], (_OF_A_REPLAY + _OF_A_CORRECTION * strayed) * size, strayed, True
    )
    (low, high), (least, most) = replayed.interval(quantile), logged.interval(quantile)
    if low > most or high < least:
        return replace(logged, doubt="disagreement", also=(*logged.also, 0.0, low, high))
    if low > 0 and logged.slopes_down:
        return replace(replayed, doubt="disagreement", also=(0.0,))
    return replayed if high - low < most - least else logged
