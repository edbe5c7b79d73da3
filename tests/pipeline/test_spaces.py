"""Gymnasium's spaces, from the logs to the environments that a policy steps."""

import gymnasium as gym
import h5py
import minari
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv

import pdmbrl
from pdmbrl import UserError
from pdmbrl.cli.settings import build_config, parse_arguments
from pdmbrl.cli.train import COMMAND
from pdmbrl.pipeline.structures import with_parts_as_in
from tests.random_spaces import Draws, batch_of, random_nest, random_space, reordered
from tests.tiny_runs import TINY_SIZES

BOX, PAIR = spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (2,))
CLONE = ("method=bc", "prior.rounds=40", "prior.sampling_rate=1")
ONE_ROUND = ("method=bc", "prior.rounds=1", "prior.sampling_rate=1")


def train(out, keys, data=None, env=None):
    config = build_config(COMMAND, parse_arguments([*keys, "privacy.epsilon=8", f"out={out}"]))
    return pdmbrl.train(config, data=data, env=env).out


def episodes_of(seen, taken, count=30):
    return [
        {"observations": batch_of(seen, 4, n), "actions": batch_of(taken, 3, n), "rewards": np.zeros(3)}
        for n in range(count)
    ]


def limited(*arguments, **keys):
    return gym.wrappers.TimeLimit(Draws(*arguments, **keys), 3)


def step_all(policy, env, steps=4):
    observation, _ = env.reset(seed=0)
    for _ in range(steps):
        assert env.observation_space.contains(observation)
        observation = env.step(policy.predict(observation)[0])[0]


@pytest.mark.parametrize("seed", range(4))
def test_a_policy_steps_every_environment_of_its_spaces(tmp_path, seed):
    rng = np.random.default_rng(seed)
    seen, taken = ((random_nest if seed % 3 else random_space)(rng, 2 if seed % 3 else 0) for _ in range(2))
    keys = (*TINY_SIZES, f"policy.choice={'learned' if seed else 'auto'}")
    run = train(tmp_path / "run", keys, episodes_of(seen, taken), limited(seen, taken))
    policy, vector = pdmbrl.load_policy(run), pdmbrl.WorldModelVecEnv(run, 2)
    assert vector.single_action_space == taken
    assert batch_space(taken, 5).contains(policy.predict(batch_of(seen, 5), deterministic=False)[0])
    real = gym.vector.SyncVectorEnv([lambda: limited(reordered(seen), taken)] * 2)
    for env in (limited(seen, taken), real, pdmbrl.WorldModelEnv(run), vector):
        step_all(policy, env)
    assert pdmbrl.evaluate(pdmbrl.EvaluateConfig(run, episodes=2), env=real.envs[0]).mean_length == 3
    assert evaluate_policy(policy, vector.to_sb3(), 2, return_episode_rewards=True, warn=False)[1] == [3, 3]
    agent = PPO(
        "MultiInputPolicy"
        if isinstance((env := vector.to_sb3(True)).observation_space, spaces.Dict)
        else "MlpPolicy",
        env,
        n_steps=4,
        batch_size=8,
        n_epochs=1,
    )
    assert agent.learn(8).num_timesteps == 8


@pytest.mark.parametrize(
    "taken",
    [spaces.Discrete(3, start=5), spaces.Dict(b=BOX, a=spaces.Discrete(2)), spaces.Tuple([PAIR, PAIR])],
)
def test_stable_baselines_evaluates_it(tmp_path, taken):
    seen = spaces.Dict(mode=spaces.MultiDiscrete([3, 4]), x=BOX)
    run = train(tmp_path / "run", ONE_ROUND, episodes_of(seen, taken), limited(seen, taken))
    env = DummyVecEnv([lambda: limited(seen, taken, lambda *_: 1.0)] * 2)
    assert evaluate_policy(pdmbrl.load_policy(run), env, 2, warn=False)[0] == 3


def in_groups(path, episodes):
    with h5py.File(path, "w") as file:
        for number, episode in enumerate(episodes):
            file[f"episode_{number}/actions"] = episode["actions"]
            file.update({f"episode_{number}/observations/{k}": v for k, v in episode["observations"].items()})
    return path


@pytest.mark.parametrize(("in_file", "with_env"), [(False, True), (True, True), (False, False)])
def test_a_clone_follows_the_key_that_the_logs_followed(tmp_path, in_file, with_env):
    seen = spaces.Dict(speed=PAIR, gap=PAIR)
    episodes = episodes_of(seen, BOX, 200)
    for episode in episodes:
        episode["actions"] = 0.8 * episode["observations"]["speed"][:3, :1]
    keys = [*CLONE, *(() if with_env else ("action_low=-1", "action_high=1"))]
    keys += [f"dataset={in_groups(tmp_path / 'logs.h5', episodes)}"] if in_file else []
    run = train(
        tmp_path / "run", keys, None if in_file else episodes, limited(seen, BOX) if with_env else None
    )
    for order in (seen, reordered(seen)):
        env = limited(order, BOX, lambda seen, action: -abs(action[0] - 0.8 * seen["speed"][0]))
        # Following the wrong key would lose 1.6 an episode.
        assert pdmbrl.evaluate(pdmbrl.EvaluateConfig(run, episodes=20), env=env).mean_return > -0.6
    policy = pdmbrl.load_policy(run)
    assert policy.predict({"gap": [-0.8, 0], "speed": [0.8, 0]})[0] > 0.3
    with pytest.raises(UserError, match="must hold"):
        policy.predict({"speed": [0.8, 0]})
    with pytest.raises(UserError, match="pace"):
        pdmbrl.evaluate(pdmbrl.EvaluateConfig(run), env=limited(spaces.Dict(pace=PAIR, gap=PAIR), BOX))


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (limited(spaces.Dict(pace=PAIR, gap=BOX), BOX), "pace"),
        (limited(spaces.Dict(speed=BOX, gap=PAIR), BOX), "2 values for speed"),
        (gym.wrappers.FlattenObservation(limited(spaces.Dict(speed=PAIR, gap=BOX), BOX)), "another order"),
    ],
)
def test_a_mismatch_costs_nothing(tmp_path, env, message):
    with pytest.raises(UserError, match=message):
        train(tmp_path / "run", CLONE, episodes_of(spaces.Dict(speed=PAIR, gap=BOX), BOX), env)
    assert not (tmp_path / "run").exists()


def test_an_integer_box_is_rounded_in_the_module_too(tmp_path):
    taken = spaces.Box(-10, 10, (3,), np.int64)
    policy = pdmbrl.load_policy(train(tmp_path / "run", CLONE, episodes_of(BOX, taken), limited(BOX, taken)))
    seen = batch_of(BOX, 20)
    np.testing.assert_array_equal(policy(torch.from_numpy(seen)), policy.predict(seen)[0])


SEEN = spaces.Dict(z=PAIR, mode=spaces.Discrete(3, start=1), grid=spaces.MultiDiscrete([[2, 3], [3, 2]]))
TAKEN = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Dict(b=BOX, a=spaces.Box(0, 5, (2,), np.int64))])


@pytest.fixture
def nested_id():
    gym.register("Nested-v0", lambda: Draws(SEEN, TAKEN), max_episode_steps=3)
    yield "Nested-v0"
    del gym.registry["Nested-v0"]


@pytest.mark.parametrize("out", ["logs", "logs.hdf5", "logs.csv"])
def test_collected_logs_of_nested_spaces_train(tmp_path, nested_id, out):
    logs = pdmbrl.collect(
        pdmbrl.CollectConfig(env=nested_id, behaviour="random", episodes=20, out=str(tmp_path / out))
    ).out
    # Minari's layout states its spaces, and so needs no environment.
    run = train(
        tmp_path / "run", [*ONE_ROUND, f"dataset={logs}", f"env={'none' if out == 'logs' else nested_id}"]
    )
    step_all(pdmbrl.load_policy(run), gym.make(nested_id), 3)
    if out == "logs":
        stored = minari.MinariDataset(logs / "data")
        assert (stored.observation_space, stored.action_space) == (SEEN, TAKEN)
        assert batch_space(TAKEN, 3).contains(stored[0].actions)
        # A file's bounds on observations may have come from its records, so none is published.
        assert not pdmbrl.load_policy(run).schema.observation_space.space["z"].is_bounded()


def test_every_episode_must_give_a_part_the_same_shape():
    episodes = episodes_of(spaces.Dict(a=PAIR, b=BOX), BOX, 2) + episodes_of(
        spaces.Dict(a=BOX, b=PAIR), BOX, 1
    )
    with pytest.raises(UserError, match="one shape in every episode"):
        pdmbrl.load_trajectories(episodes)


def test_other_logs_take_the_runs_order_of_keys(tmp_path):
    seen = spaces.Dict(a=PAIR, b=PAIR)
    episodes = episodes_of(seen, BOX)
    schema = pdmbrl.load_policy(train(tmp_path / "run", ONE_ROUND, episodes, limited(seen, BOX))).schema
    other = pdmbrl.load_trajectories(episodes, {"obs": ["observations/b", "observations/a"]})
    expected = pdmbrl.load_trajectories(episodes).observations
    assert not np.array_equal(other.observations, expected)
    np.testing.assert_array_equal(with_parts_as_in(other, schema).observations, expected)


@pytest.mark.parametrize(
    ("values", "history"),
    [
        ({"action": ["none", "call"]}, 2),
        ({"action": [1, 2, 4]}, 1),
        ({"action_a": [1, 2, 3], "action_b": [0, 2, 4]}, 1),
    ],
)
def test_a_tables_policy_steps_the_world_model_in_the_files_values(tmp_path, values, history):
    rng, rows = np.random.default_rng(0), 300
    table = {"episode": np.arange(rows) // 3, "obs_x": rng.normal(size=rows), "reward": rng.normal(size=rows)}
    table |= {name: rng.choice(own, rows) for name, own in (values | {"obs_ward": ["icu", "day"]}).items()}
    keys = [f"action_values.{name}=[{','.join(map(str, own))}]" for name, own in values.items()]
    keys += ["categories.obs_ward=[icu,day]", f"history={history}", *TINY_SIZES]
    run = train(tmp_path / "run", keys, pd.DataFrame(table))
    policy, world, vector = (
        pdmbrl.load_policy(run),
        pdmbrl.load_world_model(run),
        pdmbrl.WorldModelVecEnv(run, 40),
    )
    states, _ = vector.reset(seed=0)
    codes = policy(torch.from_numpy(states)).numpy()
    assert all(set(a) >= set(b) for a, b in zip(values.values(), policy.predict(states)[0].T, strict=True))
    np.testing.assert_allclose(
        vector.step(policy.predict(states)[0])[4]["model_reward"], world.step(states, codes).rewards
    )
    step_all(policy, pdmbrl.WorldModelEnv(run))
    space, columns = vector.single_action_space, policy.schema.actions
    for place in range(2):
        vector.reset(start_states=states)
        numbered = vector.step(np.repeat([space.start + place], 40, 0))[4]["model_reward"]
        own = [column.codec.own_values[place] for column in columns]
        vector.reset(start_states=states)
        np.testing.assert_array_equal(vector.step(np.array([own] * 40))[4]["model_reward"], numbered)
        expected = world.step(states, [[column.codes[place] for column in columns]] * 40).rewards
        np.testing.assert_allclose(numbered, expected)
