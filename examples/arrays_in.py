"""Train on NumPy arrays, with the reward as a formula that you already know."""

import torch

import pdmbrl

demo = pdmbrl.load_trajectories("demo")  # Stands in for your own logs.
data = {
    # [episodes, steps, values]. Each episode is one unit of privacy.
    "observations": demo.observations.reshape(-1, 200, 3),
    "actions": demo.actions.reshape(-1, 200, 1),
    "next_observations": demo.next_observations.reshape(-1, 200, 3),
}


def reward_fn(observations, actions, next_observations):
    angle = torch.atan2(observations[:, 1], observations[:, 0])
    return -(angle**2 + 0.1 * observations[:, 2] ** 2 + 0.001 * actions[:, 0] ** 2)


config = pdmbrl.TrainConfig(env="Pendulum-v1", privacy=pdmbrl.TrainPrivacyConfig(epsilon=1))
result = pdmbrl.train(config, data=data, reward_fn=reward_fn)
print(result.statement)
print("Return:", pdmbrl.evaluate(pdmbrl.EvaluateConfig(result.out)).mean_return)
