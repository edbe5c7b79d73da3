"""Networks and learners of the kind that a user brings."""

import torch
from torch import nn


class Residual(nn.Module):
    """With layer normalisation, a buffer, a frozen parameter, and one that is never used."""

    def __init__(self, inputs, outputs, width=12):
        super().__init__()
        self.register_buffer("frequencies", torch.randn(inputs))
        self.frozen = nn.Parameter(torch.rand(()), requires_grad=False)
        self.unused = nn.Parameter(torch.zeros(3))
        self.first, self.last = nn.Linear(inputs, width), nn.Linear(width, outputs, bias=False)
        self.block = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU())

    def forward(self, rows):
        hidden = self.first(rows + self.frozen * torch.sin(rows * self.frequencies))
        return self.last(hidden + self.block(hidden))


class Reinforce:
    """Inherits from nothing, and has only what a learner must."""

    def start(self, setup):
        self.deviation, self.discount = setup.recipe.exploration, setup.recipe.discount
        layers = nn.Linear(setup.observation_dim, 16), nn.LayerNorm(16), nn.Tanh()
        self.actor = nn.Sequential(nn.Sequential(*layers), nn.Linear(16, setup.action_dim))
        nn.init.zeros_(self.actor[-1].weight)
        self.optimiser = torch.optim.Adam(self.actor.parameters(), 0.02)
        return self.actor

    def learn(self, batch, updates):
        returns = batch.rewards.clone()
        for time in reversed(range(len(returns) - 1)):
            returns[time] += self.discount * returns[time + 1] * ~batch.ended[time]
        advantages = (returns - returns.mean()) / (returns.std() + 1e-6)
        loss = -(advantages * (self.actor(batch.observations) * batch.noise).sum(-1)).mean()
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        return {"loss": loss}
