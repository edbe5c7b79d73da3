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
from pdmbrl.models.costs import Costs
from pdmbrl.models.improvement import tried_spreads
from pdmbrl.models.limits import LEVEL, LimitFinding, verdict_on
from pdmbrl.models.policy import Policy
from pdmbrl.models.release import Release
from pdmbrl.models.restraint import Restraint
from pdmbrl.models.scalers import LIMIT

_STATES, _MOST_STEPS, _FEWEST_EPISODES, _MOST_VALUES = 8192, 256, 32, 4_000_000
_PRICES, _HALVINGS, _ROUNDS = np.geomspace(1 / 16, 128, 12).tolist(), 5, 4
# Of the most that a departure so far could change a column: the error that is allowed for the form of the fit
# and for the model's states, and the margin below the limit that is worth its price in return.
_MISFIT, _WORTH_A_MARGIN = 0.1, 0.4

Candidate = tuple[str, Policy]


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

    def kept(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Those that meet the limits once they are restrained, or else the one that comes nearest."""
        if not self.limits:
            return list(candidates)
        if self.costs is None:  # The logged behaviour is then the only one that is known to raise nothing.
            return [each for each in candidates if each[0] == "clone"] or list(candidates)
        tried = [(kind, *self._restrained(policy, self.costs)) for kind, policy in candidates]
        least = min(excess for *_, excess in tried)
        return [(kind, policy) for kind, policy, excess in tried if excess <= least] or list(candidates[:1])

    def findings(self, policy: Policy) -> dict[str, LimitFinding]:
        if self.costs is None:
            return {name: LimitFinding(limit=limit) for name, limit in self.limits.items()}
        forecasts = self._forecaster(policy, self.costs)(policy)
        return {name: forecast.finding for name, forecast in forecasts.items()}

    def _restrained(self, policy: Policy, costs: Costs) -> tuple[Policy, float]:
        """By the least prices that meet the limits. Also gives its excess, in errors of the logged totals.

        A price moves the states that the policy meets, and the other columns, so it takes a few rounds.
        """
        prices, sizes = (
            dict.fromkeys(costs.names, 0.0),
            dict(zip(costs.names, costs.effect_sizes(), strict=True)),
        )

        def at(prices: Mapping[str, float]) -> Policy:
            listed = costs.sizes.new_tensor(list(prices.values()))
            return policy.restrained(Restraint.of(costs, listed)) if listed.any() else policy

        forecasts = self._forecaster(policy, costs)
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
    def _forecaster(self, policy: Policy, costs: Costs) -> "_Forecaster":
        """For the `policy` under any restraint, at the states that it meets in the model as it stands."""
        world, states = self.release.simulator, _visited(self.release, policy, self.seed)
        encoded, clone = world.observations(states), self.release.behaviour.choices(states)
        quantile = NormalDist().inv_cdf(1 - (1 - LEVEL) / (2 * len(self.limits)))

        @torch.no_grad()
        def departure(policy: Policy) -> Tensor:
            return costs.departure(encoded, clone, world.actions.choices(policy(states)))

        free = departure(policy.restrained(None))

        def forecasts(policy: Policy) -> dict[str, _Forecast]:
            own = departure(policy)
            return {
                name: _forecast(costs, costs.names.index(name), limit, own, free, quantile)
                for name, limit in self.limits.items()
            }

        return forecasts


_Forecaster = Callable[[Policy], dict[str, _Forecast]]


def _forecast(
    costs: Costs, place: int, limit: Limit, departure: Tensor, free: Tensor, quantile: float
) -> _Forecast:
    """For a policy with that `departure`, which without its restraint would be `free`."""
    total, shrunk = costs.totals[place], costs.shrunk[place]
    # The restraint follows the measurement's errors too, so its own effect must be read off the shrunk fit.
    centre = costs.length * float(costs.measured[place] @ free + shrunk @ (departure - free))
    most = costs.length * float(costs.effect_sizes()[place]) * costs.distance(departure)
    chance = costs.length * float((costs.errors[place] * (departure @ costs.directions)).norm())
    # The less the logged amounts varied, the more of their departures is the clone's own error.
    doubt = float((costs.spreads / tried_spreads(costs.spreads)).mean()) if len(costs.spreads) else 1.0
    error = doubt * math.hypot(chance, _MISFIT * most)
    # Shrinking would hide an effect that lies along this very departure, so it may go only one error far.
    change = min(max(costs.length * float(shrunk @ departure), centre - error), centre + error)
    margin, whole = quantile * error, quantile * math.hypot(error, total.error)
    changes = centre - margin, centre + margin
    totals = total.mean + centre - whole, total.mean + centre + whole
    room, own_margin = (0.0, margin) if limit == "logged" else (limit - total.mean, whole)
    # Where the logs hardly show what moves the column, no policy could reach the margin by a small step.
    worth = min(1.0, _WORTH_A_MARGIN * most / (own_margin + 1e-300))
    figures = {
        "estimate": total.mean + change,
        **dict(zip(("low", "high", "change_low", "change_high"), (*totals, *changes), strict=True)),
        "logged": total.mean,
    }
    finding = LimitFinding(
        limit=limit,
        verdict=verdict_on(limit, totals, changes) if total.is_seen else "undecided",
        is_met=change <= room,
        **{name: float(f"{figure:.6g}") for name, figure in figures.items()},
        clipped_at=total.clipped_at if total.is_seen else None,
        is_restrained=not departure.equal(free),
    )
    return _Forecast(finding, worth * (centre + own_margin) + (1 - worth) * change - room)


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
    count = max(_FEWEST_EPISODES, min(_STATES, _MOST_VALUES // world.step_width) // steps)
    states = [world.reset(count, generator)]
    for time in range(steps - 1):
        step = world.step(states[-1], policy(states[-1]), generator, draw=time)
        is_known = world.observations(step.next_observations).abs().amax(1) <= LIMIT / 2
        goes_on = (is_known & ~step.terminated)[:, None]
        states.append(torch.where(goes_on, step.next_observations, world.reset(count, generator)))
    return torch.cat(states)
