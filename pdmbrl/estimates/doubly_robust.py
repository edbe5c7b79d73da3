"""The gain of a policy with discrete actions, from the logged steps on which its own action was taken.

An episode's score is the sum over its steps of (weight - 1) times the temporal-difference error of the
policy's values. The weight is how much more often the policy would take that step than the logs did. The mean
score is the gain if either the weights or the values are right, and no world model is used.
"""

import math
import zlib
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from pdmbrl.data.trajectories.dataset import Trajectories, row_blocks
from pdmbrl.estimates import means, state_values
from pdmbrl.estimates.assessment import Allowance, Assessment, Logs, Queries
from pdmbrl.estimates.state_values import Partition
from pdmbrl.estimates.steps import Steps
from pdmbrl.models.actions import MixedActions
from pdmbrl.models.effects import Effects
from pdmbrl.models.policy import Policy
from pdmbrl.models.prior import BehaviourPrior
from pdmbrl.models.world import WorldModel
from pdmbrl.privacy.budget import Request
from pdmbrl.privacy.statistics import Floats
from pdmbrl.tasks.schema import MOST_ONE_HOT
from pdmbrl.world import clustering
from pdmbrl.world.records import Records
from pdmbrl.world.requests import CLUSTERING_ROUNDS
from pdmbrl.world.spellings import distinct, spellings_of

# An action that is logged more rarely than this in a state counts as beyond the logs there.
_LEAST_CHANCE = 0.02
_CHANCE_BINS, _SHIFT_FEATURES, _LARGEST_SHIFT = 12, 8, 8.0
# Deviations allowed for wrong weights and values. They are shares of the gain, of its part that comes from
# reaching other states, and of a return's spread where all is beyond the logs or where noise blurs every
# cell.
_OF_THE_GAIN, _OF_A_LONG_GAIN, _OF_A_SHIFT, _OF_THE_SPREAD, _OF_A_BLUR = 0.2, 0.45, 0.4, 0.3, 0.15
_LONG_EPISODE = 50
_HASHED_CELLS = 2**16
# A model that is at least this many times worse without the action knows what the action does.
_CLEAR_ACTION_GAIN = 1.3


def suits_weighting(world: WorldModel) -> bool:
    """Whether the actions are discrete, and a replay in `world` would not show their effect well."""
    if world.schema.continuous_actions:
        return False
    if any(not column.external for column in world.schema.categories.values()):
        return True
    if world.dynamics is not None and world.error is not None:
        return world.error.action_gain < _CLEAR_ACTION_GAIN
    # An environment of plain numbers is as good as always one of physics, with long episodes.
    return world.env_id is None and world.state_space is None


@dataclass(frozen=True)
class DoublyRobust:
    """`prior` is a released clone of the logged behaviour, and `effects` its counted actions, if any."""

    policy: Policy
    prior: BehaviourPrior | None
    effects: Effects | None = None
    name: Literal["doubly robust"] = "doubly robust"

    @classmethod
    def of(cls, policy: Policy, world: WorldModel) -> "DoublyRobust":
        """With what the policy's own `world` holds of the logged behaviour."""
        column = policy.advice.cells.column if policy.advice else None
        tables = [table for table in world.effects if isinstance(table, Effects)]
        return cls(
            policy, world.prior, min(tables, key=lambda table: table.cells.column != column, default=None)
        )

    @property
    def _large_category(self) -> int | None:
        sizes = {index: len(column.codes) for index, column in self.policy.schema.categories.items()}
        is_large = max(sizes.values(), default=0) > MOST_ONE_HOT
        return (
            max(sizes, key=sizes.__getitem__)
            if is_large or len(sizes) == self.policy.schema.state_dim
            else None
        )

    @property
    def _clusters(self) -> bool:
        return self._large_category is None or self.policy.schema.state_dim > 1

    def requests(self) -> list[Request]:
        partitions = self._clusters + (self._large_category is not None)
        asked = [
            *means.scale_requests(0.15),
            Request("estimate_features", 0.15, rounds=2),
            Request("estimate_cells", 0.4 * self._clusters, rounds=CLUSTERING_ROUNDS),
            Request("estimate_values", 0.9, rounds=state_values.CORRECTION_ROUNDS * partitions),
            Request("estimate_chances", 0.5, rounds=1 + partitions),
            Request("estimate_shift", 0.3, rounds=3),
        ]
        return [request for request in asked if request.share]

    def assess(self, logs: Logs, queries: Queries) -> Assessment:
        records, data = logs.records, logs.records.data
        steps, usual, spread = _surveyed(records, logs.rewards, queries)
        rewards = logs.rewards / spread
        encoded, matches, chances, is_usual = self._decisions(records)
        partitions = self._partitions(encoded, logs.as_read, steps, queries)
        features = state_values.principal_features(encoded, steps, queries)
        # Every episode ends once, so this changes no gain. It makes the values of outcomes small.
        offset = 0.0 if self.policy.schema.step_rewards else usual / spread
        rewards[data.last_rows] -= offset
        reach = math.hypot(1.0, usual / spread - offset)
        values = state_values.linear_values(features, rewards, reach, steps, queries)
        values, unresolved = state_values.corrected_values(values, rewards, partitions, steps, queries)
        chances = _calibrated(chances, is_usual, matches, partitions, steps, queries)
        weights = matches / np.maximum(chances, _LEAST_CHANCE)
        errors = rewards + steps.changes(values)
        shifts, own_errors = _shifted(features, values / reach, weights, errors, steps, queries)
        scores = (shifts * weights - 1) * own_errors
        gains = spread * np.add.reduceat(scores, data.offsets[:-1])

        missing, shift_terms = np.maximum(1 - chances / _LEAST_CHANCE, 0.0), scores - (weights - 1) * errors
        doubts = np.column_stack([missing, unresolved, shift_terms, weights / 4])
        beyond, blurred, shifted, quarter = steps.means(doubts, queries.means["estimate_shift"])
        # Right weights have a mean of 1. Where they fall well short, some of the policy's actions are never
        # logged.
        beyond, blurred = np.clip([max(beyond, 0.8 - 4 * quarter), blurred], 0.0, 1.0).tolist()
        allowed = spread * math.hypot(
            _OF_THE_SPREAD * beyond * max(1.0, math.sqrt(steps.length / 10)),
            _OF_A_BLUR * blurred,
            _OF_A_SHIFT * shifted * steps.length,
        )
        relative = _OF_A_LONG_GAIN if steps.length > _LONG_EPISODE else _OF_THE_GAIN
        return Assessment(gains, Allowance(allowed, allowed, relative, beyond), usual, spread)

    @torch.no_grad()
    def _decisions(self, records: Records) -> tuple[Floats, ...]:
        """The encoded states [rows, width]. Then, of the policy's action and each [rows]: whether it was the
        one logged, its chance under the prior, and whether it is the prior's favourite.
        """
        policy, data, found = self.policy, records.data, []
        assert isinstance(policy.actions, MixedActions)
        sizes = policy.schema.group_sizes
        for rows in row_blocks(data.steps, 8 * (policy.schema.state_width + policy.schema.choice_dim)):
            states = torch.from_numpy(data.observations[rows])
            encoded, chosen = policy.observations(states), policy.actions.indices(policy(states))
            matches = (chosen == policy.actions.indices(torch.from_numpy(data.actions[rows]))).all(1)
            scores = self.prior(encoded) if self.prior else states.new_zeros(len(states), sum(sizes))
            groups = [group.log_softmax(1) for group in scores.split(sizes, 1)]
            own = torch.cat([group.gather(1, chosen[:, [index]]) for index, group in enumerate(groups)], 1)
            is_usual = (own >= torch.stack([group.amax(1) for group in groups], 1)).all(1)
            chances = (
                own.exp() if self.effects is None else self._counted(self.effects, states, chosen, own.exp())
            )
            found.append((encoded, matches.double(), chances.prod(1).double(), is_usual))
        return tuple(torch.cat(part).numpy() for part in zip(*found, strict=True))

    def _counted(self, table: Effects, states: Tensor, chosen: Tensor, chances: Tensor) -> Tensor:
        """The prior's `chances` [rows, groups] of the `chosen` actions, moved towards their shares in
        `table`.
        """
        groups = table.counts[table.cells(self.policy.observations, states)].split(
            self.policy.schema.group_sizes, 1
        )
        counts = torch.cat(
            [group.gather(1, chosen[:, [index]]) for index, group in enumerate(groups)], 1
        ).clamp(min=0)
        noise = table.noise[0]
        totals = torch.stack([(group * (group > 2 * noise)).sum(1) for group in groups], 1)
        # As if, beforehand, the prior were off by about half.
        doubt = (0.5 * torch.maximum(counts, totals * chances)).square() * (totals > 4 * noise)
        trust = doubt / (doubt + noise**2 + counts + 1)
        return chances.lerp((counts / totals.clamp(min=1)).clamp(max=1), trust)

    def _partitions(
        self, encoded: Floats, as_read: Trajectories, steps: Steps, queries: Queries
    ) -> list[Partition]:
        found, records = [], steps.records
        if self._clusters:
            features, tallies = torch.from_numpy(encoded), queries.tallies["estimate_cells"]
            least = 50 + 8 * queries.tallies["estimate_values"].deviation(math.sqrt(steps.rows))
            cells = clustering.private_cells(features, records.row_units, steps.rows, least, tallies, 0)
            found.append((clustering.nearest(cells, features), len(cells.centres)))
        if (column := self._large_category) is not None:
            # The policy lumps rare values together, but those who acted told them apart. A hash needs no
            # list.
            texts, which = distinct(as_read.observations[:, column], spellings_of(as_read)[0][column])
            hashes = np.array([zlib.crc32(text.encode()) % _HASHED_CELLS for text in texts])
            found.append((hashes[which], _HASHED_CELLS))
        return found


def _surveyed(records: Records, rewards: Floats, queries: Queries) -> tuple[Steps, float, float]:
    """The steps with their noised sizes, and the centre and the spread of a return."""
    units, episodes = records.row_units, np.bincount(records.episode_units)
    rows = np.bincount(units)
    by_unit = np.column_stack([np.bincount(units, rewards) / episodes, rows, rows / episodes])
    found = means.scales_of(by_unit, np.array([0.0, 10, 10]), np.array([1.0, 10, 10]), queries)
    centres, spreads = found.centres, found.spreads
    steps = Steps(records, max(1.0, centres[1] + spreads[1]), max(1.0, centres[2]))
    return steps, float(centres[0]), float(spreads[0])


def _calibrated(
    chances: Floats,
    is_usual: Floats,
    matches: Floats,
    partitions: list[Partition],
    steps: Steps,
    queries: Queries,
) -> Floats:
    """`chances` [rows], scaled to agree with how often the action was really taken: by size, then by cell."""
    tallies, units = queries.tallies["estimate_chances"], steps.records.row_units
    chances = np.maximum(chances, 2.0**-_CHANCE_BINS)
    octaves = np.minimum(-np.log2(chances), _CHANCE_BINS - 1).astype(np.int64)
    for number, (cells, size) in enumerate(
        [(2 * octaves + is_usual.astype(np.int64), 2 * _CHANCE_BINS), *partitions]
    ):
        bound = 0.7 * math.sqrt(steps.rows) if number else 0.6 * steps.rows
        items = np.column_stack([matches - chances, 0.5 * chances])
        surplus, expected = tallies.ask(units, cells, items, size, bound).T
        expected, noise = np.maximum(2 * expected, 1e-9), tallies.deviation(bound)
        # As if, beforehand, the chances in a cell were off by about half.
        factors = 1 + surplus / (expected + 4 + (2 * noise) ** 2 / expected)
        chances = np.minimum(chances * np.clip(factors, 0.05, 20)[cells], 1.0)
    return chances


def _shifted(
    features: Floats, values: Floats, weights: Floats, errors: Floats, steps: Steps, queries: Queries
) -> tuple[Floats, Floats]:
    """How much more often the policy reaches each state, and the errors of its own values. Each is [rows].

    Both are linear in a few features, and follow from one least-squares temporal-difference system.
    """
    main = features[:, 2:5]
    curves = [0.5 * np.minimum(main**2, 9) - 0.5, main * features[:, 1:2]]
    basis = np.column_stack([features[:, :_SHIFT_FEATURES], *curves, np.clip(2 * values, -3, 3)])
    falls, width, shift = -steps.changes(basis), basis.shape[1], queries.means["estimate_shift"]
    size = 2 * math.sqrt(steps.rows) * width + 0.5 * steps.rows * math.sqrt(width)
    system, noise = steps.products(basis, weights[:, None] * falls, 2 * size, shift)
    surplus = (weights - 1)[:, None]
    sides = np.hstack([basis * errors[:, None] * math.sqrt(steps.length), -falls])
    totals, _ = steps.products(surplus, sides, 6 * math.sqrt(steps.rows * width), shift)
    gained, moved = totals.reshape(2, width)
    # Sampling blurs the system as the noise does, and directions that are lost in either are left out.
    blur = math.hypot(noise, 3 * math.sqrt(steps.rows / shift.noised_count))
    left, strengths, right = np.linalg.svd(system)
    inverse = (right.T * (strengths / (strengths**2 + 0.5 * width * blur**2))) @ left.T
    ratios = np.clip(1 + basis @ (inverse.T @ moved), 0.0, _LARGEST_SHIFT)
    return ratios, errors - falls @ (inverse @ gained) / math.sqrt(steps.length)
