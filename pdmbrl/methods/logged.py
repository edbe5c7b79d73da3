"""Logged steps as a policy's experience. Only a method that is not private may use them."""

import numpy as np
import torch
from torch import Tensor

from pdmbrl.models.world import WorldModel
from pdmbrl.policy.learner import Batch
from pdmbrl.policy.rewards import RewardScale
from pdmbrl.policy.training import LoggedExperience
from pdmbrl.privacy.units import Indices
from pdmbrl.world.exact import with_more_openings
from pdmbrl.world.records import Records, on_device


def logged_experience(
    world: WorldModel, records: Records, reward: RewardScale, discount: float
) -> LoggedExperience:
    data = records.data
    usable = np.flatnonzero(data.has_next | data.terminated)
    origins = with_more_openings(usable, records, len(usable) // 2)

    def draw(pool: Indices, count: int, generator: torch.Generator) -> Indices:
        places = torch.randint(len(pool), (count,), generator=generator, device=world.device)
        drawn: Indices = pool[places.cpu().numpy()]
        return drawn

    def starts(count: int, generator: torch.Generator) -> Tensor:
        return on_device(data.observations[draw(origins, count, generator)], world)

    def steps(count: int, generator: torch.Generator) -> Batch:
        drawn = draw(usable, count, generator)
        columns = (data.observations, data.actions, data.terminated, data.next_observations)
        observations, actions, terminated, next_observations = (on_device(c[drawn], world) for c in columns)
        if world.reward_fn is not None:
            rewards = world.reward_fn(observations, actions, next_observations)
        else:
            assert data.rewards is not None
            rewards = on_device(data.rewards[drawn], world)
        fields = (
            world.observations(observations),
            torch.zeros_like(actions),
            world.actions(actions),
            reward.standardised(rewards, terminated, discount),
            discount * ~terminated,
            torch.ones_like(terminated),
            world.observations(next_observations),
        )
        return Batch(*(field[None] for field in fields))

    return LoggedExperience(starts, steps)
