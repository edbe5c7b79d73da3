from dataclasses import replace

import numpy as np
import pytest
import torch

from pdmbrl.models.dynamics import Dynamics
from pdmbrl.models.world import Simulator, Spaces
from pdmbrl.tasks.angles import unit_circles
from pdmbrl.tasks.task import load_task
from tests.references import random_network


@pytest.mark.parametrize(
    ("env", "pairs"),
    [
        ("Pendulum-v1", [(0, 1)]),
        ("dm_control/cartpole-balance-v0", [(1, 2)]),
        ("Reacher-v5", [(0, 2), (1, 3)]),
        ("Hopper-v5", []),
    ],
)
def test_angles_are_found_where_the_environments_document_them(env, pairs) -> None:
    assert unit_circles(load_task(env).resets) == pairs


def test_constants_are_no_angle() -> None:
    assert unit_circles(np.tile(np.float32([1, 0]), (50, 1))) == []


def test_even_an_untrained_model_keeps_an_angle_on_its_circle() -> None:
    world, generator = Simulator.unfitted(Spaces(3, (-2,), (2,), env_id="Pendulum-v1"), 1), torch.Generator()
    world = replace(world, dynamics=Dynamics(random_network(1, (4, 8, 8))))
    step = world.step(world.reset(100, generator), torch.zeros(100, 1), generator, noise=1.0)
    torch.testing.assert_close(step.next_observations[:, :2].norm(dim=1), torch.ones(100))
