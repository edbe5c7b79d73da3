import gymnasium as gym
import numpy as np
import pytest

from pdmbrl.tasks.known_names import shown_names
from pdmbrl.tasks.schema import Schema

ROBOTS = ["HalfCheetah", "Hopper", "Walker2d", "Swimmer", "Ant", "Humanoid", "InvertedPendulum", "Pusher"]
OTHERS = ["Pendulum-v1", "CartPole-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Acrobot-v1", "Ant-v4"]


def names_of(env, env_id):
    sizes = env.observation_space.shape[0], int(np.prod(env.action_space.shape))
    names = shown_names(Schema.of_numbers(*sizes), env_id, {})
    return names[: sizes[0]], names[sizes[0] :]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "env_id", [*OTHERS, *(f"{n}-v5" for n in (*ROBOTS, "Reacher", "InvertedDoublePendulum"))]
)
def test_every_column_gets_a_name_of_its_own(env_id):
    pytest.importorskip("mujoco")
    with gym.make(env_id) as env:
        observations, actions = names_of(env, env_id)
    assert not any("_" in name for name in observations + actions)
    assert len({*observations, *actions}) == len(observations + actions)


@pytest.mark.parametrize("robot", [name for name in ROBOTS if name != "InvertedPendulum"])
def test_a_torque_is_named_after_the_joint_that_it_turns(robot):
    pytest.importorskip("mujoco")
    with gym.make(f"{robot}-v5") as made:
        env, (observations, actions) = made.unwrapped, names_of(made, f"{robot}-v5")
        made.reset(seed=0)
        observation = made.step(0.1 * made.action_space.high)[0]
        found = dict(zip(observations, observation, strict=True))
        for action, joint in zip(actions, env.model.actuator_trnid[:, 0], strict=True):
            name, moved = action.removesuffix(" torque"), env.data.joint(joint)
            assert found[f"{name} angle"] == moved.qpos[0]
            assert found[f"{name} angular speed"] == moved.qvel[0]


def test_own_names_and_rearranged_observations_are_left_alone():
    assert shown_names(Schema.of_numbers(["x", "y", "v"], 1), "Pendulum-v1", {}) == ["x", "y", "v", "torque"]
    assert shown_names(Schema.of_numbers(11, 3), "Hopper-v5", {"xml_file": "own.xml"})[0] == "obs_0"
