"""Learn the policy with your own algorithm: here a policy gradient with a learned baseline."""

import torch
from torch import nn

import pdmbrl


def network(inputs, outputs):
    return nn.Sequential(
        nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    )


class ActorCritic(pdmbrl.Learner):
    updates_per_batch = 1

    def start(self, setup):
        self.actor, self.critic = (network(setup.observation_dim, size) for size in (setup.action_dim, 1))
        self.adam = torch.optim.Adam(
            nn.ModuleList([self.actor, self.critic]).to(setup.compute.device).parameters(), 3e-3
        )
        return self.actor

    def learn(self, batch, updates):
        values, next_values = (
            20 * self.critic(x)[..., 0] for x in (batch.observations, batch.next_observations)
        )
        advantages = (batch.rewards + batch.discounts * next_values - values).detach()
        for time in reversed(range(len(advantages) - 1)):
            advantages[time] += 0.9 * advantages[time + 1] * ~batch.ended[time]
        score = (self.actor(batch.observations) * batch.noise).sum(-1)  # Its gradient is the log-chance's.
        self.adam.zero_grad()
        (-advantages * (score + values / 20)).mean().backward()
        self.adam.step()


policy = pdmbrl.PolicyConfig(updates=600, rollouts=256, rollout_steps=32, exploration=0.5, discount=0.97)
run = pdmbrl.train(pdmbrl.TrainConfig(policy=policy), learner=ActorCritic()).out
print("Return:", pdmbrl.evaluate(pdmbrl.EvaluateConfig(run)).mean_return)
