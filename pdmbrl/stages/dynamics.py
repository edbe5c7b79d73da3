"""The ensemble that predicts each step, trained by DP-FedAvg after any pre-training."""

from dataclasses import dataclass, replace
from functools import partial

from pdmbrl.config.recipe import NetworkRecipe, PretrainingRecipe
from pdmbrl.models.parts import Part
from pdmbrl.models.rebuilding import network_part
from pdmbrl.models.world import Simulator
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.privacy.budget import Request
from pdmbrl.privacy.curvature import draws_around
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.updates import Objective
from pdmbrl.stages.shared.examples import dynamics_gradient, transitions
from pdmbrl.stages.shared.networks import initial_dynamics, network_request, output_gain, train
from pdmbrl.stages.shared.pretraining import pretrain
from pdmbrl.stages.shared.probes import fitted_probes, settled_probes
from pdmbrl.stages.shared.records import Records
from pdmbrl.stages.shared.rows import favouring_edges, held_out_rows
from pdmbrl.stages.stage import Parts, Stage

# Random logs cannot repair what noise undoes where learned policies drove the public simulator.
_STEP_AFTER_EXPLORING = 0.2


@dataclass(frozen=True)
class Dynamics(Stage):
    network: NetworkRecipe
    stochastic: bool = False
    """Whether the simulator draws the numbers that are truly uncertain."""
    holds_out: bool = False
    """Whether to leave out the rows on which a later stage measures the error."""
    pretraining: PretrainingRecipe | None = None
    settled_share: float = 0.0
    """Of the inputs on which natural steps find their coordinates, the part that the model itself makes."""

    def requests(self) -> list[Request]:
        return [network_request("dynamics", self.network)]

    def fit(self, gate: Gate[Records], earlier: Parts) -> Part:
        recipe, given, explored = self.network, earlier.given, None
        dynamics = initial_dynamics(recipe.trained_members, recipe.hidden, output_gain(recipe), earlier)
        release = earlier.release.simulating(dynamics=dynamics, samples=self.stochastic)
        if self.pretraining and gate.shards.is_lead:
            explored = pretrain(release, given.public, self.pretraining, given.folder, given.seed)
        # All processes need them, to find the same coordinates.
        inputs = {} if explored is None else {"explored": explored}
        if is_explored := bool(inputs := gate.shards.lead_tensors("pre-training", inputs, {})[0]):
            explored = inputs["explored"].to(release.simulator.device)
            recipe = replace(recipe, learning_rate=_STEP_AFTER_EXPLORING * recipe.rate)
        objective = gate.records.objective(partial(self._objective, release.simulator))
        settled = settled_probes(release, explored, self.settled_share) if self.settled_share else None
        train(dynamics, objective, gate, "dynamics", recipe, earlier, settled)
        if recipe.draws:
            # An ensemble for the price of one network, where members side by side would split the budget.
            network, probes = dynamics.network, fitted_probes(release, explored)
            assert isinstance(network, EnsembleMLP)
            dynamics.network = network.stacked(draws_around(network, probes, recipe.draws, given.seed))
        draws = max(1, recipe.draws)
        return network_part(dynamics, draws=draws, samples=self.stochastic, is_explored=is_explored)

    def _objective(self, world: Simulator, records: Records) -> Objective:
        keep = records.teaching_rows & ~held_out_rows(records) if self.holds_out else records.teaching_rows
        gradient = dynamics_gradient(world, self.network.loss)
        return Objective(favouring_edges(records, keep), transitions(world, records.data), gradient)

    def untrained(self, earlier: Parts) -> Part:
        return network_part(initial_dynamics(self.network.trained_members, self.network.hidden, 1.0, earlier))
