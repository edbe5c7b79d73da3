from dataclasses import replace

import pytest
from stable_baselines3 import PPO, SAC

import pdmbrl
import pdmbrl.pipeline.training
from pdmbrl.data.trajectories import load

# Without sampling, the noise is calibrated in closed form.
SMALL_NETWORK = {"rounds": 3, "sampling_rate": 1, "batch_size": 4, "local_epochs": None}
SMALL_POLICY = {"updates": 3, "rollouts": 8, "rollout_steps": 5}


def _small_config(config):
    if config.resume:
        return config
    if config.from_run is None:
        model, prior = replace(config.model, **SMALL_NETWORK), replace(config.prior, **SMALL_NETWORK)
        config = replace(config, model=model, prior=prior)
    return replace(config, policy=replace(config.policy, **SMALL_POLICY))


@pytest.fixture
def small_runs(tmp_path, monkeypatch):
    """Work in an empty folder, with the demo and all training cut short. Gives the results of `train`."""
    results, train, demo = [], pdmbrl.train, load.demo_by_name

    def small_train(config, **objects):
        results.append(train(_small_config(config), **objects))
        return results[-1]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pdmbrl.pipeline.training, "train", small_train)
    monkeypatch.setattr(load, "demo_by_name", lambda name: demo("demo-50" if name == "demo" else name))
    for agent in (PPO, SAC):

        def small_learn(self, total_timesteps, *arguments, learn=agent.learn, **keywords):
            return learn(self, min(total_timesteps, 256), *arguments, **keywords)

        monkeypatch.setattr(agent, "learn", small_learn)
    return results
