"""Holding the candidates to limits on what columns add up to. It reads the release alone, so it is free."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pdmbrl.config.limit_keys import Limit
from pdmbrl.models.allowed import affordable_states
from pdmbrl.models.costs import Costs, LoggedTotal
from pdmbrl.models.improvement import tried_spreads
from pdmbrl.models.limits import LEVEL, ColumnForecast, LimitFinding, verdict_on
from pdmbrl.models.policy import Policy
from pdmbrl.models.release import Release
from pdmbrl.models.restraint import Restraint
from pdmbrl.models.scalers import LIMIT
from pdmbrl.policy.choice import Candidate
from pdmbrl.policy.prices import Prices

_STATES, _MOST_STEPS, _FEWEST_EPISODES, _MOST_VALUES = 8192, 256, 32, 4_000_000
_PRICES, _HALVINGS, _ROUNDS = np.geomspace(1 / 16, 128, 12).tolist(), 5, 4
_PULLS = (0.0, 0.4, 1.0, 2.5, 8.0)
# Of the most that a departure so far could change a column: the error that is allowed for the form of the fit
# and for the model's states. Each logged spread of the departure adds as much again.
_MISFIT = 0.05
# A margin below the limit is worth its price in return up to these parts of that most, and of the room that
# the limit leaves above the logged total.
_OF_THE_MOST, _OF_THE_ROOM = 0.4, 0.6
# A total is not rare once the largest is only this many times the mean.
_COMMON = 4.0


class _Forecast(NamedTuple):
    """`excess` is how far, in the column's units, the policy is from being kept."""

    finding: LimitFinding
    excess: float


@dataclass(frozen=True)
class Limits:
    """`costs` is None where the noise hid them."""

    release: Release
    limits: Mapping[str, Limit]
    costs: Costs | None
    seed: int

    @classmethod
    def of(cls, release: Release, limits: Mapping[str, Limit], seed: int) -> "Limits":
        world, part = release.simulator, release.findings.get("costs")
        costs = Costs.of(world.schema, part, world.device) if limits and part else None
        return cls(release, limits, costs, seed)

    def prices(self) -> Prices | None:
        """For a learner."""
        return Prices(self.release, self.costs, self.limits) if self.costs else None

    def kept(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Those that meet the limits once they are restrained, or else the one that comes nearest."""
        if not self.limits:
            return list(candidates)
        if self.costs is None:  # The logged behaviour is then the only one that is known to raise nothing.
            return [each for each in candidates if each[0] == "clone"] or list(candidates)
        tried = [(kind, *self._restrained(policy, self.costs)) for kind, policy in candidates]
        least = min(excess for *_, excess in tried)
        return [(kind, policy) for kind, policy, excess in tried if excess <= least] or list(candidates[:1])

    def findings(self, policy: Policy, imitated: Policy | None = None) -> dict[str, LimitFinding]:
        """A `policy` of rules takes after the prices of the one that it `imitated`."""
        if self.costs is None or not self.limits.keys() <= set(self.costs.names):
            return {name: LimitFinding(limit=limit) for name, limit in self.limits.items()}
        forecasts = self._forecaster(policy, self.costs, imitated)(policy)
        moved = {"is_restrained": policy.restraint is not None}
        return {name: forecast.finding.model_copy(update=moved) for name, forecast in forecasts.items()}

    def forecasts(self, policy: Policy, imitated: Policy | None = None) -> dict[str, ColumnForecast]:
        """Likewise, for the columns that were measured and have no limit."""
        part = self.release.findings.get("costs")
        free: dict[str, Limit] = {
            name: "logged" for name in (part.values["columns"] if part else ()) if name not in self.limits
        }
        findings = Limits.of(self.release, free, self.seed).findings(policy, imitated)
        fields = ColumnForecast.model_fields
        return {
            name: ColumnForecast.model_construct(**{key: value for key, value in found if key in fields})
            for name, found in findings.items()
        }

    @torch.no_grad()
    def _restrained(self, policy: Policy, costs: Costs) -> tuple[Policy, float]:
        """The nearest to the `policy` that meets the limits, or else comes nearest to that, and its excess.

        The further amounts stray, the less sure their cost is, so shorter steps may need far lower prices.
        """
        world, states = self.release.simulator, _visited(self.release, policy, self.seed)
        wished = world.actions.choices(policy(states))
        # Another discrete action counts as much as a move by two spreads.
        units = torch.cat(
            [costs.spreads, costs.spreads.new_full(wished[0, len(costs.spreads) :].shape, 2**0.5)]
        )
        best, least = policy, (math.inf, math.inf)
        for pull in _PULLS if len(costs.spreads) else _PULLS[:1]:
            priced, excess = self._priced(policy, costs, pull)
            distance = float(
                ((world.actions.choices(priced(states)) - wished) / units).square().sum(1).mean()
            )
            if (excess, distance) < least:
                best, least = priced, (excess, distance)
            if least[0] == 0 and (best is not priced or not distance):
                break
        return best, least[0]

    def _priced(self, policy: Policy, costs: Costs, pull: float) -> tuple[Policy, float]:
        """By the least prices that meet the limits. Also gives its excess, in errors of the logged totals.

        A price moves the states that the policy meets, and the other columns, so it takes a few rounds.
        """
        prices = dict.fromkeys(costs.names, 0.0)
        sizes = dict(zip(costs.names, costs.effect_sizes(), strict=True))

        def at(prices: Mapping[str, float]) -> Policy:
            return _at_prices(policy, costs, list(prices.values()), pull)

        forecasts = self._forecaster(at(prices), costs)
        for _ in range(_ROUNDS):
            before = dict(prices)
            for name in (name for name in self.limits if sizes[name] > 0):

                def excess(price: float, name: str = name, forecasts: _Forecaster = forecasts) -> float:
                    return forecasts(at(prices | {name: price}))[name].excess

                prices[name] = _least_price(excess, prices[name])
            if prices == before:
                break
            forecasts = self._forecaster(at(prices), costs)
        errors = {name: total.error + 1e-100 for name, total in zip(costs.names, costs.totals, strict=True)}
        found = forecasts(at(prices))
        return at(prices), sum(max(each.excess, 0.0) / errors[name] for name, each in found.items())

    @torch.no_grad()
    def _forecaster(self, policy: Policy, costs: Costs, imitated: Policy | None = None) -> "_Forecaster":
        """For the `policy` at any prices, at the states that it meets in the model as it stands."""
        world, states = self.release.simulator, _visited(self.release, policy, self.seed)
        encoded, clone = world.observations(states), self.release.behaviour.choices(states)
        quantile = NormalDist().inv_cdf(1 - (1 - LEVEL) / (2 * len(self.limits)))

        @torch.no_grad()
        def departure(policy: Policy) -> Tensor:
            return costs.departure(encoded, clone, world.actions.choices(policy(states)))

        priced = imitated if imitated and imitated.restraint else policy
        pull = float(priced.restraint.pull) if priced.restraint else 0.0
        free = departure(_at_prices(priced, costs, [0.0] * len(costs.names), pull))

        def forecasts(policy: Policy) -> dict[str, _Forecast]:
            own = departure(policy)
            return {
                name: _forecast(costs, costs.names.index(name), limit, own, free, quantile)
                for name, limit in self.limits.items()
            }

        return forecasts


_Forecaster = Callable[[Policy], dict[str, _Forecast]]


def _at_prices(policy: Policy, costs: Costs, prices: list[float], pull: float) -> Policy:
    is_moved = pull or any(prices)
    return policy.restrained(Restraint.of(costs, costs.sizes.new_tensor(prices), pull) if is_moved else None)


def _forecast(
    costs: Costs, place: int, limit: Limit, departure: Tensor, free: Tensor, quantile: float
) -> _Forecast:
    """For a policy with that `departure`, which at no price would be `free`."""
    total, shrunk = costs.totals[place], costs.shrunk[place]
    # A price follows the measurement's errors too, so its own effect must be read off the shrunk fit.
    centre = costs.length * float(costs.measured[place] @ free + shrunk @ (departure - free))
    distance = costs.distance(departure)
    most = costs.length * float(costs.effect_sizes()[place]) * distance
    chance = costs.length * float((costs.errors[place] * (departure @ costs.directions)).norm())
    # The less the logged amounts varied, the more of their departures is the clone's own error.
    doubt = float((costs.spreads / tried_spreads(costs.spreads)).mean()) if len(costs.spreads) else 1.0
    error = doubt * math.hypot(chance, _MISFIT * (1 + distance) * max(most, abs(centre)))
    # Shrinking would hide a rise that lies along this very departure, so it may only make a fall smaller.
    change = min(max(costs.length * float(shrunk @ departure), centre), centre + error)
    margin, whole = quantile * error, quantile * math.hypot(error, total.error)
    growth = _compounding(total, centre + margin)
    changes = centre - margin, centre + margin + growth
    totals = total.mean + centre - whole, total.mean + centre + whole + growth
    room, own_margin = (0.0, margin + growth) if limit == "logged" else (limit - total.mean, whole + growth)
    # Where the logs hardly show what moves the column, no policy could reach the margin by a small step.
    reach, slack = (
        min(part / (own_margin + 1e-300), 1.0) for part in (_OF_THE_MOST * most, _OF_THE_ROOM * room)
    )
    worth = min(1.0, reach**2 + max(slack, 0.0))
    figures = {
        "estimate": total.mean + change,
        **dict(zip(("low", "high", "change_low", "change_high"), (*totals, *changes), strict=True)),
        "logged": total.mean,
    }
    finding = LimitFinding(
        limit=limit,
        verdict=verdict_on(limit, totals, changes) if total.is_seen else "undecided",
        is_met=change <= room,
        clipped_at=total.clipped_at if total.is_seen else None,
    ).model_copy(update={name: float(f"{figure:.6g}") for name, figure in figures.items()})
    return _Forecast(finding, worth * (centre + own_margin) + (1 - worth) * change - room)


def _compounding(total: LoggedTotal, rise: float) -> float:
    """What a fitted `rise` may fall short by. The risk of a rare harm tends to multiply, not to add up."""
    rarity = max(0.0, 1 - _COMMON * abs(total.mean) / (total.clipped_at + 1e-300))
    return rarity * max(rise, 0.0) * min(rise / (2 * abs(total.mean) + 1e-300), 1.0)


def _least_price(excess: Callable[[float], float], low: float) -> float:
    """From `low` on, at which the `excess` is gone. If there is none, the one that leaves least of it."""
    tried = {low: excess(low)}
    if tried[low] <= 0:
        return low
    for high in [price for price in _PRICES if price > low]:
        tried[high] = excess(high)
        if tried[high] <= 0:
            for _ in range(_HALVINGS):
                middle = (low + high) / 2
                low, high = (low, middle) if excess(middle) <= 0 else (middle, high)
            return float(high)
        low = high
    return min(tried, key=tried.__getitem__)


def _visited(release: Release, policy: Policy, seed: int) -> Tensor:
    """[rows, state_dim], in the model. An episode that ends, or leaves what it knows, starts afresh."""
    world = release.simulator
    generator, steps = torch.Generator(world.device).manual_seed(seed), min(world.horizon, _MOST_STEPS)
    wanted = min(_STATES, _MOST_VALUES // world.step_width)
    if policy.rules is not None:  # They may be of a stranger's release.
        most = affordable_states(policy.allowed)
        wanted, steps = min(wanted, most), min(steps, most // _FEWEST_EPISODES)
    count = max(_FEWEST_EPISODES, wanted // steps)
    states = [world.reset(count, generator)]
    for time in range(steps - 1):
        step = world.step(states[-1], policy(states[-1]), generator, draw=time)
        is_known = world.observations(step.next_observations).abs().amax(1) <= LIMIT / 2
        goes_on = (is_known & ~step.terminated)[:, None]
        states.append(torch.where(goes_on, step.next_observations, world.reset(count, generator)))
    return torch.cat(states)
