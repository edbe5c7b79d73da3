"""Rounds of the dynamics' plan that train another network."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from pdmbrl.config.recipe import NetworkRecipe
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.privacy.fedavg import FedAvg
from pdmbrl.privacy.updates import Objective
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.journal import Journal


@dataclass
class Lender:
    """Hands out each round once, in order. Which network a round trains does not change what it costs."""

    trainer: Callable[[str, NetworkRecipe], FedAvg]
    folder: RunFolder | None
    lent: int = 0

    def train(self, name: str, network: EnsembleMLP, recipe: NetworkRecipe, objective: Objective) -> None:
        """In place, on the next `recipe.rounds`. It resumes from the checkpoint `name`."""
        rounds, self.lent = range(self.lent, self.lent + recipe.rounds), self.lent + recipe.rounds
        trainer = replace(self.trainer("dynamics", recipe), rounds=rounds, label=name)
        trainer.fit(network, objective, Journal(self.folder, name))
