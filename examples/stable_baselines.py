"""Train Stable-Baselines3's SAC inside a private world model. That costs no more privacy."""

import gymnasium as gym
from stable_baselines3 import SAC
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import pdmbrl

config = pdmbrl.TrainConfig(stage="model", privacy=pdmbrl.TrainPrivacyConfig(epsilon=1))
run = pdmbrl.train(config).out

env = pdmbrl.WorldModelVecEnv(run, num_envs=16).to_sb3()
agent = SAC("MlpPolicy", env, learning_rate=1e-3, policy_kwargs={"net_arch": [64, 64]}, seed=0)
agent.learn(total_timesteps=200_000)

# The real task is only for judging the result.
real = gym.make("Pendulum-v1")
real.reset(seed=0)
print("Return:", evaluate_policy(agent, Monitor(real), n_eval_episodes=100)[0])
