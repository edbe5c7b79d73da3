"""The released world model as a batched function, and as a vector environment."""

from itertools import combinations

import gymnasium as gym
import numpy as np
import pytest
import torch

import pdmbrl
from pdmbrl import UserError, WorldModelVecEnv
from pdmbrl.loading.releases import open_release

STARTS = np.float32([[1, 0, 0], [0, 1, 2], [-1, 0, -3]])
ACTIONS = np.float32([[0.5], [-2], [1]])


def test_a_step_is_the_members_mean_and_its_uncertainty_their_largest_distance(tiny_run):
    inner, observations = open_release(tiny_run).simulator, torch.from_numpy(STARTS)
    means, _ = inner.dynamics(
        inner.observations(observations), inner.actions(torch.from_numpy(ACTIONS)), None
    )
    targets = inner.targets.restore(means.mean(0)).numpy()
    world = pdmbrl.load_world_model(tiny_run)
    step = world.step(STARTS.tolist(), ACTIONS)
    np.testing.assert_allclose(step.next_observations[:, 2], STARTS[:, 2] + targets[:, 2], atol=1e-5)
    np.testing.assert_allclose(step.rewards, targets[:, 3], atol=1e-4)
    distances = [(one - other).norm(dim=1).numpy() for one, other in combinations(means, 2)]
    np.testing.assert_allclose(step.uncertainty, np.max(distances, 0), atol=1e-5)
    assert torch.equal(world.step(observations, ACTIONS).rewards, torch.from_numpy(step.rewards))


@pytest.mark.parametrize(
    ("observations", "actions"),
    [(STARTS[0], ACTIONS), (STARTS, ACTIONS[:2]), (STARTS * np.nan, ACTIONS), ("states", ACTIONS)],
)
def test_wrong_rows_are_refused(tiny_run, observations, actions):
    with pytest.raises(UserError, match=r"observations|actions"):
        pdmbrl.load_world_model(tiny_run).step(observations, actions)


@pytest.mark.parametrize(
    "settings",
    [
        {"num_envs": 0},
        {"penalty_weight": -1},
        {"penalty": "x"},
        {"horizon": 1.5},
        {"autoreset_mode": "Never"},
    ],
)
def test_wrong_settings_are_refused(tiny_run, settings):
    with pytest.raises(UserError, match=next(iter(settings))):
        WorldModelVecEnv(tiny_run, **settings)


def test_rewards_are_penalised_from_the_given_starts(tiny_run):
    expected = pdmbrl.load_world_model(tiny_run).step(STARTS, ACTIONS)
    spread = float(open_release(tiny_run).simulator.targets.scale[-1])
    env = WorldModelVecEnv(tiny_run, 3, penalty_weight=2.0)
    for given in ({"start_states": STARTS}, {"options": {"start_states": STARTS}}):
        np.testing.assert_array_equal(env.reset(**given)[0], STARTS)
        observations, rewards, *_ = env.step(ACTIONS)
        np.testing.assert_array_equal(observations, expected.next_observations)
        np.testing.assert_allclose(rewards, expected.rewards - 2 * spread * expected.uncertainty, rtol=1e-5)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_it_steps_as_gymnasiums_own_vector_of_single_environments(tiny_run, mode):
    def falls(observations, actions, next_observations):
        return actions[:, 0] > 1

    ours = WorldModelVecEnv(tiny_run, 3, 0.0, horizon=4, autoreset_mode=mode, termination_fn=falls)
    singles = [
        gym.wrappers.TimeLimit(pdmbrl.WorldModelEnv(tiny_run, termination_fn=falls), 4) for _ in range(3)
    ]
    theirs = gym.vector.SyncVectorEnv([lambda env=env: env for env in singles], autoreset_mode=mode)
    observations, _ = ours.reset(seed=0)
    theirs.reset(seed=0)
    ends = 0
    for actions in np.random.default_rng(0).uniform(-2, 2, (20, 3, 1)).astype(np.float32):
        for single, observation in zip(singles, observations, strict=True):
            single.unwrapped.reset(options={"start_states": observation})  # Later starts are drawn apart.
        (observations, *found, info), (_, *expected, their_info) = ours.step(actions), theirs.step(actions)
        np.testing.assert_allclose(found, expected, atol=1e-4)
        for index in np.flatnonzero(their_info.get("_final_obs", [])):
            np.testing.assert_allclose(info["final_obs"][index], their_info["final_obs"][index], atol=1e-5)
        ends += np.array([found[1].sum(), found[2].sum()])
    assert ends.min() > 2


def test_a_seed_fixes_the_episodes(tiny_run):
    env = WorldModelVecEnv(tiny_run, 3, model_noise=1.0)
    first, again, other = ((env.reset(seed=seed), env.step(ACTIONS))[1][0] for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_stable_baselines_keeps_final_observations_and_time_outs(tiny_run):
    from stable_baselines3 import SAC
    from stable_baselines3.common.vec_env import VecMonitor

    env = VecMonitor(WorldModelVecEnv(tiny_run, 3, horizon=5).to_sb3())
    agent = SAC("MlpPolicy", env, buffer_size=30, learning_starts=15, policy_kwargs={"net_arch": [4]}, seed=0)
    buffer = agent.learn(30).replay_buffer
    step = pdmbrl.load_world_model(tiny_run).step(
        buffer.observations.reshape(30, 3), 2 * buffer.actions.reshape(30, 1)
    )
    np.testing.assert_allclose(buffer.next_observations.reshape(30, 3), step.next_observations, atol=1e-4)
    assert buffer.timeouts[:, 0].tolist() == [0, 0, 0, 0, 1] * 2
    assert [episode["l"] for episode in agent.ep_info_buffer] == [5] * 6


def test_each_environment_starts_by_its_own_seed(tiny_run):
    theirs = gym.vector.SyncVectorEnv([lambda: pdmbrl.WorldModelEnv(tiny_run)] * 3)
    ours = WorldModelVecEnv(tiny_run, 3, horizon=1, autoreset_mode="SameStep")
    for seed in (7, [5, 9, 5]):
        np.testing.assert_array_equal(ours.reset(seed=seed)[0], theirs.reset(seed=seed)[0])
    later = ours.step(ACTIONS)[0]
    ours.reset(seed=[None, 5, 9])
    np.testing.assert_array_equal(ours.step(ACTIONS)[0][1:], later[:2])


@pytest.mark.parametrize("mode", ["NextStep", "Disabled"])
def test_a_mask_resets_only_what_it_marks(tiny_run, mode):
    env, mask = WorldModelVecEnv(tiny_run, 3, horizon=2, autoreset_mode=mode), np.array([True, False, True])
    first, _ = env.reset(seed=0)
    before = env.step(ACTIONS)[0]
    after, _ = env.reset(seed=0, options={"reset_mask": mask})
    np.testing.assert_array_equal(after, np.where(mask[:, None], first, before))
    assert env.step(ACTIONS)[3].tolist() == [False, True, False]
    if mode == "Disabled":
        with pytest.raises(gym.error.ResetNeeded):
            env.step(ACTIONS)
    np.testing.assert_array_equal(
        env.reset(options={"reset_mask": ~mask}, start_states=STARTS)[0][1], STARTS[1]
    )
    _, rewards, _, truncated, _ = env.step(ACTIONS)
    assert rewards.all()
    assert truncated.tolist() == [True, False, True]


@pytest.mark.parametrize(
    "given",
    [
        {"seed": [1, 2]},
        {"seed": -1},
        {"options": [{}]},
        {"options": {"reset_mask": np.array([1, 0, 0])}},
        {"options": {"reset_mask": np.zeros(3, bool)}},
        {"start_states": STARTS[:2]},
    ],
)
def test_a_wrong_reset_is_refused(tiny_run, given):
    with pytest.raises(UserError, match=r"seed|options|reset_mask|start_states"):
        WorldModelVecEnv(tiny_run, 3).reset(**given)


def test_stable_baselines_gives_each_environment_its_seed_and_options(tiny_run):
    env = WorldModelVecEnv(tiny_run, 3).to_sb3()
    seeded = pdmbrl.WorldModelEnv(tiny_run).reset(seed=env.seed(4)[1])[0]
    env.set_options([{"start_states": STARTS[2]}, {}, {"start_states": STARTS[:1]}])
    np.testing.assert_array_equal(env.reset(), [STARTS[2], seeded, STARTS[0]])
    env.set_options({"start_states": STARTS})
    np.testing.assert_array_equal(env.reset(), STARTS)
    assert not np.array_equal(env.reset(), STARTS)
