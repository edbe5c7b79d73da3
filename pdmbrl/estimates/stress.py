"""How much a policy's return hangs on what its world model may have wrong.

The policy is played in many copies of the model. Each leans its own way in every column, by a part of the
error that was measured there, and by more where the policy leaves the logs. No record is read but in
`measure_sizes`.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pdmbrl.estimates.assessment import Allowance
from pdmbrl.estimates.scorecard import Scorecard
from pdmbrl.models.chance import TRULY_UNCERTAIN, Disturbance
from pdmbrl.models.policy import Policy
from pdmbrl.models.uncertainty import deviation
from pdmbrl.models.wandering import length_ratio
from pdmbrl.models.world import WorldModel
from pdmbrl.privacy.statistics import Floats, NoisedMeans
from pdmbrl.world.records import Records

_PAIRS_OF_WORLDS, _STEPS_PER_WORLD, _FEWEST_EPISODES, _MOST_EPISODES = 12, 12_000, 16, 1024
# The part of a column's error that a world keeps up for a whole episode. Chance mostly averages out.
_LEAN, _LEAN_OF_CHANCE, _LEAN_OF_EFFECTS = 0.3, 0.1, 0.12
# Distances from the logs, where 1 is that of a usual logged step.
_NEAREST, _BEYOND, _FURTHEST = 0.7, 2.5, 8.0
# In spreads of a column.
_USUAL_SPREADS, _FURTHEST_DRIFT = 2.5, 0.15
# In spreads of a reward, down and up. What lies beyond the logs is more often worse than better.
_OF_A_LOST_STEP, _OF_A_CREDIT = (0.4, 0.2), 0.08
# Where nearly every step is lost, next to nothing bounds the return from below.
_OF_A_LOST_EPISODE = 20.0
_LIKE_LENGTHS = (0.6, 1.7)
_OF_THE_GAIN, _OF_THE_SPREAD_BY_CATEGORIES = 0.08, 0.3
# The middle and the half-width of a unit's vote on a size, and on its episodes' length, in octaves.
_SIZE_OCTAVES, _LENGTH_OCTAVES = (-3.0, 6.0), (7.0, 7.0)


@dataclass(frozen=True)
class Sizes:
    """Noised root mean squares on the logged steps, and the usual `length` of an episode."""

    errors: Tensor
    """[targets], in spreads."""
    spreads: float
    disagreement: float
    departure: float
    length: int


def strangeness(world: WorldModel, states: Tensor, actions: Tensor, means: Tensor) -> Tensor:
    """[rows, 3]: the spreads by which the furthest column lies from its centre, how far the members' `means`
    disagree, and how far the `actions` lie from the prior's.
    """
    size, steered = world.observation_dim, means * ~world.external_targets
    spreads = (
        world.observations.standardised(states[:, :size])
        * (world.learned_targets & ~world.external_targets)[:size]
    )
    apart = world.actions(actions) - world.actions(world.prior_actions(states))
    return torch.stack([spreads.abs().amax(1), deviation(steered, steered), apart.square().mean(1).sqrt()], 1)


def measure_sizes(world: WorldModel, records: Records, columns: Floats, means: NoisedMeans) -> Sizes:
    """From `columns` [rows, targets + 3]: the errors or NaN, and then the `strangeness`."""
    units, (middle, half_width) = records.row_units, _SIZE_OCTAVES
    asked = np.append((world.learned_targets & ~world.external_targets).numpy(), [True] * 3)
    with np.errstate(all="ignore"):
        squares = [
            np.bincount(units, np.nan_to_num(column) ** 2) / np.bincount(units, ~np.isnan(column))
            for column in columns.T[asked]
        ]
        votes = (0.5 * np.log2(squares).T - middle) / half_width
    lengths = np.log2(np.bincount(units) / np.bincount(records.episode_units))
    votes = np.column_stack(
        [votes, (lengths - _LENGTH_OCTAVES[0]) / _LENGTH_OCTAVES[1], np.ones(len(lengths))]
    )
    bound = math.sqrt(votes.shape[1])
    *tallies, length, voters = means.ask([np.nan_to_num(votes).clip(-1, 1)], bound)
    noise = means.deviation(bound)
    voters = max(voters, 4 * noise, 1e-9)
    # Each size is taken on the side that widens the interval.
    sides = np.array([1] * (len(tallies) - 3) + [-1] * 3)
    sizes = np.zeros(len(asked))
    sizes[asked] = 2 ** (middle + half_width * np.clip((tallies + 0.5 * sides * noise) / voters, -1, 1))
    octaves = _LENGTH_OCTAVES[0] + _LENGTH_OCTAVES[1] * np.clip(length / voters, -1, 1)
    # The model's own horizon stands unless the episodes are clearly of another length.
    if abs(octaves - math.log2(world.horizon)) < 3 * _LENGTH_OCTAVES[1] * noise / voters + 0.1:
        octaves = math.log2(world.horizon)
    return Sizes(
        torch.tensor(sizes[:-3], dtype=torch.float32), sizes[-3], sizes[-2], sizes[-1], round(2**octaves)
    )


def stress_test(
    world: WorldModel, policy: Policy, sizes: Sizes, longest: int
) -> tuple[Allowance, float, float]:
    """What to allow for the model's error. Then the mean and the spread of the policy's return in it.

    An episode counts as lost after the `longest` number of steps.
    """
    generator = torch.Generator().manual_seed(0)
    signs = torch.randn(_PAIRS_OF_WORLDS, world.spaces.target_dim + 3, generator=generator)
    signs /= signs.square().mean(0).sqrt()
    leans = torch.cat([torch.zeros_like(signs[:1]), signs, -signs])
    episodes = min(max(_STEPS_PER_WORLD // sizes.length, _FEWEST_EPISODES), _MOST_EPISODES)
    starts = world.reset(episodes, generator).repeat(len(leans), 1)
    card, beyond = _leaning_returns(world, policy, sizes, starts, leans, longest)
    returns = card.returns.view(len(leans), episodes)
    plain, spread = float(returns[0].mean()), max(float(returns[0].std()), 1e-6)
    changes = returns[1:].mean(1) - plain
    below, above = (math.sqrt(2 * float(side.clamp(min=0).square().mean())) for side in (-changes, changes))
    # What a lost episode is credited with is a guess. Where it may end, it may earn nothing more.
    lost_steps, credited = (
        part[:episodes].double().mean().item() for part in (card.lost_steps, card.credited)
    )
    lost_share = lost_steps / max(card.time, sizes.length)
    parts = _OF_A_LOST_STEP[0] + _OF_A_LOST_EPISODE * lost_share**4, _OF_A_LOST_STEP[1]
    down, up = (math.hypot(part * card.reward_spread * lost_steps, _OF_A_CREDIT * credited) for part in parts)
    forgone = 0.5 * credited * world.may_terminate
    below, above = math.hypot(below, down, max(forgone, 0)), math.hypot(above, up, min(forgone, 0))
    if any(not column.external for column in world.schema.categories.values()):
        # A replay draws these afresh, and no lean reaches them.
        below, above = (math.hypot(side, _OF_THE_SPREAD_BY_CATEGORIES * spread) for side in (below, above))
    # No lean reaches the effect of the prior's own actions, and a selective one's are not the logged ones.
    relative = math.hypot(_OF_THE_GAIN, _LEAN_OF_EFFECTS * world.is_selective)
    allowance = Allowance(below, above, relative, beyond)
    if not _LIKE_LENGTHS[0] < length_ratio(world) < _LIKE_LENGTHS[1]:
        # A model that misjudges how long the logged behaviour lasts cannot say that a policy lasts longer.
        allowance = Allowance(max(below, above), max(below, above), 1.0, beyond, can_decide=False)
    return allowance, plain, max(spread, 0.1 * abs(plain))


def _leaning_returns(
    world: WorldModel, policy: Policy, sizes: Sizes, states: Tensor, leans: Tensor, longest: int
) -> tuple[Scorecard, float]:
    """The episodes' scores, and the share of the first world's steps that lie beyond the logs.

    states: [rows, state_dim], as many for each world, and in their order.
    leans: [worlds, targets + 3], for each target, the actions' effect, the chance of ending and the last
    reward.
    """
    generator, worlds = (
        torch.Generator().manual_seed(1),
        torch.arange(len(states)) // (len(states) // len(leans)),
    )
    horizon = max(world.horizon, sizes.length) if world.may_terminate else sizes.length
    card, beyond, seen = Scorecard(torch.full((len(states),), horizon), longest), 0, 0
    last_spread = float(world.ending.reward.scale) if world.ending else 0.0
    distances, parts = torch.ones(len(states)), torch.full((1, 1), _LEAN_OF_CHANCE)
    while len(states):
        # A step leans by the distance of the one before, which saves asking the model twice.
        own, actions = worlds[card.playing], policy(states)
        lean = leans[own] * distances[:, None]
        draws = torch.rand(len(states), generator=generator) * (_LEAN_OF_CHANCE * lean[:, -2]).exp()
        biases, last_rewards = (
            parts * sizes.errors * lean[:, :-3],
            _LEAN_OF_CHANCE * last_spread * lean[:, -1],
        )
        biases += (_LEAN_OF_EFFECTS * lean[:, -3:-2]).clamp(-0.7, 1.0) * _effects(world, states, actions)
        step = world.step(
            states, actions, generator, disturbance=Disturbance(None, biases, draws, last_rewards)
        )
        of_state, of_action = distances_from_logs(world, sizes, states, actions, step.means)
        distances = torch.maximum(of_state, of_action).clamp(_NEAREST, _FURTHEST)
        beyond, seen = beyond + int((distances[own == 0] > _BEYOND).sum()), seen + int((own == 0).sum())
        of_chance = _LEAN_OF_CHANCE * ~_has_drifted(world, states, own, leans)
        parts = torch.where(step.deviations.mean(0) > TRULY_UNCERTAIN, of_chance, _LEAN)
        goes_on = card.add(step, of_state)
        states, distances, parts = (part[goes_on] for part in (step.next_observations, distances, parts))
    lost = float(card.lost_steps[worlds == 0].sum())
    return card, (beyond + lost) / (seen + lost)


def _effects(world: WorldModel, states: Tensor, actions: Tensor) -> Tensor:
    """[rows, targets]: what the model thinks that `actions` do, beside the prior's.

    Logged actions follow the state, so a model can put a part of their effect down to that.
    """
    both = torch.cat([actions, world.prior_actions(states)])
    own, usual = world.predict(states.repeat(2, 1), both, torch.float32, draw=0)[0].mean(0).chunk(2)
    return own - usual


def _has_drifted(world: WorldModel, states: Tensor, worlds: Tensor, leans: Tensor) -> Tensor:
    """[rows, targets]: whether the row's world has carried that column as far as it may.

    A column of chance, such as the weather, remembers a lean for long, but the logs would show a large drift.
    """
    size = world.observation_dim
    sums = torch.zeros(len(leans), size).index_add_(
        0, worlds, world.observations.standardised(states[:, :size])
    )
    centres = sums / torch.bincount(worlds, minlength=len(leans)).clamp(min=1)[:, None]
    has_drifted = (centres - centres[0]) / leans[:, :size] > _FURTHEST_DRIFT
    return torch.nn.functional.pad(has_drifted, (0, world.spaces.target_dim - size))[worlds]


def distances_from_logs(
    world: WorldModel, sizes: Sizes, states: Tensor, actions: Tensor, means: Tensor
) -> tuple[Tensor, Tensor]:
    """Each [rows]: by the members' disagreement or the state, whichever is further, and by the action."""
    spreads, disagreement, departure = strangeness(world, states, actions, means).T
    # Past the edge of the data, a network's error grows far faster than the distance.
    outside = (spreads / max(_USUAL_SPREADS, 1.5 * sizes.spreads)).square()
    return torch.maximum(outside, disagreement / sizes.disagreement), departure / sizes.departure
