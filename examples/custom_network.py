"""Fit your own network as the dynamics, under the same guarantee."""

from torch import nn

import pdmbrl


class Residual(nn.Module):
    """One member of the ensemble. It treats each row alone: LayerNorm is fine, BatchNorm is refused."""

    def __init__(self, inputs, outputs, width=32):
        super().__init__()
        self.first = nn.Linear(inputs, width)
        self.block = nn.Sequential(nn.LayerNorm(width), nn.SiLU(), nn.Linear(width, width))
        self.last = nn.Sequential(nn.SiLU(), nn.Linear(width, outputs))

    def forward(self, rows):
        hidden = self.first(rows)
        return self.last(hidden + self.block(hidden))


config = pdmbrl.TrainConfig(privacy=pdmbrl.TrainPrivacyConfig(epsilon=1))
run = pdmbrl.train(config, dynamics=Residual).out
print("Return:", pdmbrl.evaluate(pdmbrl.EvaluateConfig(run)).mean_return)

# A release holds weights and no code, so whoever opens the world model passes the class again.
world = pdmbrl.load_world_model(run, dynamics=Residual)
print(world.step(observations=[[1.0, 0.0, 0.0]], actions=[[2.0]]))
