"""Rounds of the dynamics' plan that train another network."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from pdmbrl.common.errors import begun_by_another_version
from pdmbrl.config.recipe import NetworkRecipe
from pdmbrl.models.world import WorldModel
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.privacy.fedavg import FedAvg
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.updates import Objective
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.journal import Journal
from pdmbrl.runs.tensors import Meta
from pdmbrl.world.records import Records
from pdmbrl.world.requests import LENT_STAGES


@dataclass
class Lender:
    """Hands out each round once, in order. Which network a round trains does not change what it costs."""

    trainer: Callable[[str, NetworkRecipe], FedAvg]
    folder: RunFolder | None
    lent: int = 0
    borrowers: list[str] = field(default_factory=list)

    def train(self, name: str, network: EnsembleMLP, recipe: NetworkRecipe, objective: Objective) -> None:
        """In place, on the next `recipe.rounds`. It resumes from the checkpoint `name`."""
        rounds, self.lent = range(self.lent, self.lent + recipe.rounds), self.lent + recipe.rounds
        trainer = replace(self.trainer("dynamics", recipe), rounds=rounds, label=name)
        trainer.fit(network, objective, Journal(self.folder, name))
        self.borrowers.append(name)

    def close(self) -> int:
        """The number of rounds that were lent. The dynamics may have all the others."""
        if self.folder and any(map(self.folder.has_checkpoint, {*LENT_STAGES} - {*self.borrowers})):
            raise begun_by_another_version()
        return self.lent


@dataclass(frozen=True)
class Borrower:
    """A stage that may train on lent rounds, in a `world` whose scalers are fitted."""

    world: WorldModel
    records: Records
    gate: Gate[Records]
    lender: Lender
    seed: int

    def once(self, checkpoint: str, ask: Callable[[], Meta]) -> Meta:
        return Journal(self.lender.folder, checkpoint).once(ask)
