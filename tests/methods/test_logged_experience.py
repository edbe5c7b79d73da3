from dataclasses import replace

import numpy as np
import pytest
import torch

from pdmbrl.data.trajectories.demo import pendulum_demo
from pdmbrl.methods.logged_experience import logged_experience
from pdmbrl.models.world import Simulator, Spaces
from pdmbrl.policy.rewards import RewardScale
from pdmbrl.stages.shared.records import Records


def test_rollouts_favour_the_openings_of_episodes_and_logged_rows_do_not():
    data = pendulum_demo()
    ages = np.arange(data.steps, dtype=np.float32) % 200
    records = Records(replace(data, observations=np.tile(ages[:, None] / 100, 3)))
    world = Simulator.unfitted(Spaces(3, (-2.0,), (2.0,)), 200)
    experience = logged_experience(world, records, RewardScale(0.0, 1.0), 0.99)

    def opening_share(draw):
        return float((draw(40_000, torch.Generator().manual_seed(0))[:, 0] < 0.295).float().mean())

    assert opening_share(lambda *given: experience.steps(*given).observations[0]) == pytest.approx(
        30 / 200, abs=0.01
    )
    assert opening_share(experience.starts) == pytest.approx(1 / 3 + 2 / 3 * 30 / 200, abs=0.01)
