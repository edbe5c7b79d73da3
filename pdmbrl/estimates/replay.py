"""The gain of a policy, from playing each logged episode again in a world model.

The replay begins at the episode's own first state, and each step gets the error that the model made on the
logged one. So the logged actions would give back the logged return, and what is peculiar to a unit, such as
its weather or its build, stays with it. The model only has to say what a change of action does.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from pdmbrl.data.trajectories.dataset import Trajectories, row_blocks
from pdmbrl.estimates import stress
from pdmbrl.estimates.assessment import Assessment, Logs, Queries
from pdmbrl.estimates.scorecard import Scorecard
from pdmbrl.models.chance import Disturbance, uniform
from pdmbrl.models.policy import Policy
from pdmbrl.models.world import WorldModel
from pdmbrl.privacy.budget import Request
from pdmbrl.privacy.statistics import Floats
from pdmbrl.world.examples import standardised_targets


@dataclass(frozen=True)
class LoggedSteps:
    """What the model made of each logged step. Sensitive.

    errors: [rows, targets], the truth less its mean, in spreads, and NaN where the truth is unknown.
    strangeness: [rows, 3], as `stress.strangeness` gives it.
    ending_chances, last_rewards: [rows], of a model that learned how episodes end, and else zero.
    """

    errors: Tensor
    strangeness: Tensor
    ending_chances: Tensor
    last_rewards: Tensor

    @classmethod
    def of(cls, world: WorldModel, data: Trajectories) -> "LoggedSteps":
        found = []
        for block in row_blocks(data.steps, 256 + world.schema.category_slots):
            states, actions = (
                torch.from_numpy(data.observations[block]),
                torch.from_numpy(data.actions[block]),
            )
            means = world.predict(states, actions, torch.float32)[0]
            targets = standardised_targets(world, data, np.arange(block.start, block.stop))
            ending = (torch.zeros(len(states)),) * 2
            if world.ending is not None:
                ending = world.ending(world.observations(states), world.actions(actions))
            errors = targets[:, : world.spaces.target_dim] - means.mean(0)
            found.append((errors, stress.strangeness(world, states, actions, means), *ending))
        return cls(*map(torch.cat, zip(*found, strict=True)))


@dataclass(frozen=True)
class Replay:
    policy: Policy
    world: WorldModel
    name: Literal["replay"] = "replay"
    side_by_side: int = 2048
    longest_stress: int = 2000

    @staticmethod
    def requests() -> list[Request]:
        return [Request("estimate_errors", 0.2)]

    @torch.no_grad()
    def assess(self, logs: Logs, queries: Queries) -> Assessment:
        records, rewards = logs.records, logs.rewards
        data, logged = records.data, LoggedSteps.of(self.world, records.data)
        columns = torch.column_stack([logged.errors, logged.strangeness]).numpy()
        sizes = stress.measure_sizes(self.world, records, columns, queries.means["estimate_errors"])
        returns = np.zeros(data.episodes)
        # Episodes of like length go side by side.
        order = np.argsort(data.lengths, kind="stable")
        for first in range(0, data.episodes, self.side_by_side):
            episodes = order[first : first + self.side_by_side]
            generator = queries.randomness.generator("estimate_replay", first)
            returns[episodes] = self._returns(data, logged, sizes, episodes, generator)
        gains = returns - np.add.reduceat(rewards, data.offsets[:-1])
        return Assessment(gains, *stress.stress_test(self.world, self.policy, sizes, self.longest_stress))

    def _returns(
        self,
        data: Trajectories,
        logged: LoggedSteps,
        sizes: stress.Sizes,
        episodes: np.ndarray,
        generator: np.random.Generator,
    ) -> Floats:
        """[episodes]. One that the logs cut short is cut at the same step; any other goes on to its end."""
        world, schema = self.world, self.world.schema
        states_of, terminated = torch.from_numpy(data.observations), torch.from_numpy(data.terminated)
        firsts, lasts = torch.from_numpy(data.offsets[episodes]), torch.from_numpy(data.last_rows[episodes])
        limits = (lasts - firsts + 1).clamp(min=world.horizon * terminated[lasts])
        luck = torch.zeros(len(episodes))
        if world.ending is not None and data.rewards is not None:
            luck = (torch.from_numpy(data.rewards)[lasts] - logged.last_rewards[lasts]) * terminated[lasts]
        given = [index for index, column in enumerate(schema.observations) if column.external or column.step]
        states, card = _filled(world, states_of[firsts]), Scorecard(limits)
        while len(playing := card.playing):
            rows, actions = firsts[playing] + card.time, self.policy(states)
            is_logged, has_next = rows <= lasts[playing], rows < lasts[playing]
            rows = torch.minimum(rows, lasts[playing])
            # A draw below the chance of ending ends the episode. The log tells on which side it fell.
            draws, chances = uniform(rows.shape, generator, rows.device), logged.ending_chances[rows]
            known = torch.where(terminated[rows], draws * chances, chances + draws * (1 - chances))
            errors = logged.errors[rows].masked_fill(~is_logged[:, None], torch.nan)
            disturbance = Disturbance(errors, 0.0, torch.where(is_logged, known, draws), luck[playing])
            step = world.step(states, actions, generator, disturbance=disturbance)
            distances = stress.distances_from_logs(world, sizes, states, actions, step.means)[0]
            states = step.next_observations
            if given:
                real = states_of[rows + has_next][:, given]
                states[:, given] = torch.where(has_next[:, None] & ~real.isnan(), real, states[:, given])
            states = states[card.add(step, distances)]
        returns: Floats = card.returns.numpy()
        return returns


def _filled(world: WorldModel, states: Tensor) -> Tensor:
    """First states [rows, state_dim], with a number that was not yet seen at its centre."""
    frames = states[:, : world.observation_dim]
    usual = world.observations.centre.clone()
    for index, column in world.schema.categories.items():
        usual[index] = column.other
    return world.observations.first_states(torch.where(frames.isnan(), usual, frames))
