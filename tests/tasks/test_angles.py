import numpy as np
import pytest
import torch

from pdmbrl.config.train import TrainConfig
from pdmbrl.methods.recipes import Problem, world_recipe
from pdmbrl.models.world import Spaces
from pdmbrl.tasks.angles import unit_circles
from pdmbrl.tasks.envs import sample_resets
from pdmbrl.world.fitting import initial_world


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
    assert unit_circles(sample_resets(env, 256, 0)) == pairs


def test_constants_are_no_angle() -> None:
    assert unit_circles(np.tile(np.float32([1, 0]), (50, 1))) == []


def test_even_an_untrained_model_keeps_an_angle_on_its_circle() -> None:
    recipe = world_recipe(TrainConfig(), Problem(3, 1, True, True, True, False, 200), 1000)
    world, generator = (
        initial_world(Spaces(3, (-2,), (2,), env_id="Pendulum-v1"), recipe, 0),
        torch.Generator(),
    )
    step = world.step(world.reset(100, generator), torch.zeros(100, 1), generator, noise=1.0)
    torch.testing.assert_close(step.next_observations[:, :2].norm(dim=1), torch.ones(100))
