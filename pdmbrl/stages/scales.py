"""The centre and the spread of each observation, of its change, and of rewards and returns."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pdmbrl.models.parts import Part
from pdmbrl.models.world import Simulator
from pdmbrl.privacy.budget import Request
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.statistics import MOMENT_ROUNDS, SEARCH_ROUNDS, Floats, centres_and_scales
from pdmbrl.privacy.units import Indices
from pdmbrl.stages.shared.examples import changes
from pdmbrl.stages.shared.records import Records, drawn_rows
from pdmbrl.stages.shared.returns import discount_for, returns_to_go, step_rewards
from pdmbrl.stages.stage import Parts, Stage

_ROWS_PER_UNIT, _MOST_EXACT_ROWS, _WIDENING_ROUNDS = 256, 200_000, 3
# In spreads.
_FURTHEST = 6.0

Scale = tuple[float, float]
"""A centre and a spread."""


@dataclass(frozen=True)
class Scales(Stage):
    """Its values are the `discount`, and the scales of `returns` and of `last_rewards`, where needed."""

    share: float
    with_targets: bool = True
    """Whether to scale the changes and the reward too."""
    spreads_share: float = 0.0
    """For widening the rewards' scales to take in rare values."""
    exact: bool = False
    """Plain means and deviations, which are NOT private."""

    def requests(self) -> list[Request]:
        return [
            Request("scale_search", 0.6 * self.share, rounds=SEARCH_ROUNDS),
            Request("scale_moments", 0.4 * self.share, rounds=MOMENT_ROUNDS),
            Request("reward_spreads", self.spreads_share, rounds=_WIDENING_ROUNDS),
        ]

    def fit(self, gate: Gate[Records], earlier: Parts) -> Part:
        world, data, lengths = earlier.release.simulator, gate.records.data, earlier.lengths
        discount = discount_for(lengths.typical_length, lengths.terminating_share)
        # Further columns [rows], with NaN where they do not apply.
        others, has_ending = {}, lengths.ending_log_odds is not None
        if world.categories:
            others["returns"] = returns_to_go(data, step_rewards(data, earlier.formula), discount)
        if has_ending and data.rewards is not None:
            others["last_rewards"] = np.where(data.terminated, data.rewards, np.nan)

        def columns(rows: Indices) -> Floats:
            frames, targets = changes(world, data, rows, has_ending)
            parts = [frames, targets][: 1 + self.with_targets] + [v[rows][..., None] for v in others.values()]
            return np.concatenate(parts, -1, dtype=np.float64)

        # A category has no scale, so none of the budget goes to one.
        frames = [not column.is_category for column in world.schema.observations]
        wanted = np.array(frames + world.learned_targets.tolist() * self.with_targets + [True] * len(others))
        centres, spreads = np.zeros(len(wanted)), np.ones(len(wanted))
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            if wanted.any():
                measure = self._exact if self.exact else self._private
                centres[wanted], spreads[wanted] = measure(
                    lambda rows: columns(rows)[..., wanted], gate, earlier
                )
        own = len(wanted) - len(others)
        tensors = _scalers(world, centres[:own], spreads[:own])
        scales = {name: (centres[i], spreads[i] or 1.0) for i, name in enumerate(others, own)}
        if self.spreads_share and data.rewards is not None and not self.exact:
            if world.schema.step_rewards:
                others["rewards"] = np.where(data.terminated & has_ending, np.nan, data.rewards)
                scales["rewards"] = float(tensors["targets.centre"][-1]), float(tensors["targets.scale"][-1])
            scales = dict(zip(others, _widened([*others.values()], [*scales.values()], gate), strict=True))
        if rewards := scales.pop("rewards", None):
            tensors["targets.centre"][-1], tensors["targets.scale"][-1] = rewards
        return Part(tensors, {"discount": discount, **scales})

    def untrained(self, earlier: Parts) -> Part:
        size = earlier.spaces.observation_dim
        return Part(_scalers(earlier.release.simulator, np.zeros(size), np.ones(size)))

    def _private(
        self, columns: Callable[[Indices], Floats], gate: Gate[Records], earlier: Parts
    ) -> tuple[Floats, Floats]:
        units = gate.records.steps(gate.records.teaching_rows if self.with_targets else None)
        rng, means, variances = gate.randomness.generator("scale_rows"), [], []
        for rows in drawn_rows(
            units, earlier.rows(_ROWS_PER_UNIT), rng, earlier.release.simulator.step_width
        ):
            is_whole = not np.isnan((values := columns(rows)).sum())
            means.append(values.mean(1) if is_whole else np.nanmean(values, 1))
            variances.append(values.var(1) if is_whole else np.nanvar(values, 1))
        return centres_and_scales(np.concatenate(means), np.concatenate(variances), gate, "scale")

    def _exact(
        self, columns: Callable[[Indices], Floats], gate: Gate[Records], earlier: Parts
    ) -> tuple[Floats, Floats]:
        rows = np.random.default_rng(earlier.given.seed).permutation(
            np.flatnonzero(gate.records.teaching_rows)
        )
        values = columns(rows[:_MOST_EXACT_ROWS])
        centres, spreads = np.nan_to_num(np.nanmean(values, 0)), np.nan_to_num(np.nanstd(values, 0), nan=1.0)
        return centres, np.where(spreads > 1e-6 * np.abs(centres), spreads, 0.0)


def _scalers(world: Simulator, centres: Floats, spreads: Floats) -> dict[str, Tensor]:
    """From columns of observations, and then perhaps of targets. A spread of 0 marks a constant column."""
    size, targets = world.observation_dim, world.spaces.target_dim
    varies = (spreads[:size] > 0) & [not column.constant for column in world.schema.observations]
    scale = np.where(varies, spreads[:size], np.maximum(1.0, np.abs(centres[:size])))
    found = {"observations.centre": centres[:size], "observations.scale": scale}
    found |= {"targets.centre": np.zeros(targets), "targets.scale": np.ones(targets)}
    if len(centres) > size:
        # Such a column may still vary in a few units, as a sparse reward does, so it stays learnable.
        fallback = np.append(0.02 * scale, 1.0)[:targets]
        found["targets.centre"] = centres[size:]
        found["targets.scale"] = np.where(spreads[size:] > 0, spreads[size:], fallback)
    return {name: torch.tensor(values, dtype=torch.float32) for name, values in found.items()}


def _widened(columns: list[Floats], scales: list[Scale], gate: Gate[Records]) -> list[Scale]:
    """The `scales` of reward `columns` [rows], grown to take in their rarer values. NaN is no value.

    The search for scales goes by the typical unit, so it misses an outcome that most units do not have.
    """
    if not columns:
        return []
    centres, spreads = np.array(scales).T
    records, bound = gate.records, math.sqrt(3 * len(columns))
    for _ in range(_WIDENING_ROUNDS):
        parts = []
        for values, centre, spread in zip(columns, centres, spreads, strict=True):
            known = np.isfinite(values)
            units = records.row_units[known]
            places = np.clip((values[known] - centre) / (_FURTHEST * spread), -1, 1)
            sums = np.stack([np.bincount(units, places**power, records.count) for power in range(3)], 1)
            parts.append(sums / np.maximum(sums[:, :1], 1))
        voters, firsts, seconds = gate.mean("reward_spreads", [np.hstack(parts)], bound).reshape(-1, 3).T
        noise = gate.mean_noise("reward_spreads", bound)
        voters = np.maximum(voters, 10 * noise + 1e-9)
        shifts = np.sign(firsts) * np.maximum(np.abs(firsts) - noise, 0) / voters
        variances = (seconds - 2 * noise) / voters - shifts**2
        centres = centres + _FURTHEST * spreads * shifts
        spreads = spreads * np.sqrt(np.maximum(_FURTHEST**2 * variances, 1.0))
    return list(zip(centres.tolist(), spreads.tolist(), strict=True))
