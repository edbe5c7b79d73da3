"""Fitting a world model privately: the mechanisms it asks for, and the order in which they run."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch

from pdmbrl.common.compute import Compute
from pdmbrl.config.recipe import NetworkRecipe, WorldRecipe
from pdmbrl.models.dynamics import Dynamics
from pdmbrl.models.episodes import StartModel, TerminationModel
from pdmbrl.models.model_error import ModelError
from pdmbrl.models.prior import BehaviourPrior
from pdmbrl.models.state_space import StateSpace
from pdmbrl.models.world import Spaces, WorldModel
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.nets.module_checks import build_ensemble
from pdmbrl.nets.modules import ModuleFactory
from pdmbrl.privacy.budget import Request
from pdmbrl.privacy.clipping import Clipping
from pdmbrl.privacy.curvature import draws_around
from pdmbrl.privacy.fedavg import FedAvg, Server
from pdmbrl.privacy.plans import GaussianPlan
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.privacy.statistics import MOMENT_ROUNDS, SEARCH_ROUNDS, NoisedMeans, quantile
from pdmbrl.privacy.updates import LocalTraining, Objective
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.journal import Journal
from pdmbrl.tasks.task import Task
from pdmbrl.world import objectives, trust
from pdmbrl.world.probes import fitted_probes
from pdmbrl.world.public import PublicSources, pretrain
from pdmbrl.world.records import Records
from pdmbrl.world.scaling import fit_scalers, fit_whitening

NETWORK_STAGES = ("dynamics", "prior", "start", "termination")


def requests(recipe: WorldRecipe) -> list[Request]:
    """Every Gaussian mechanism that `WorldFitter` runs for `recipe`."""
    asked = []
    if recipe.statistics_share:
        asked.append(Request("scale_search", 0.6 * recipe.statistics_share, rounds=SEARCH_ROUNDS))
        asked.append(Request("scale_moments", 0.4 * recipe.statistics_share, rounds=MOMENT_ROUNDS))
    if recipe.whitening_share:
        asked.append(Request("whitening", recipe.whitening_share))
    if recipe.horizon is None:
        asked.append(Request("episode_length", 0.02, rounds=10))
    if recipe.termination:
        asked.append(Request("termination_rate", 0.01))
    if recipe.prior and recipe.prior.keep < 1:
        asked.append(Request("return_quantile", 0.01, rounds=12))
    if recipe.trust_share:
        asked.append(Request("model_error", recipe.trust_share, rounds=trust.ROUNDS))
    networks = (recipe.model, recipe.prior, recipe.start, recipe.termination)
    return asked + [
        Request(name, network.share, network.sampling_rate, network.rounds, network.noise_multiplier)
        for name, network in zip(NETWORK_STAGES, networks, strict=True)
        if network
    ]


@dataclass(frozen=True)
class WorldFitter:
    """Runs the `plans` made from `requests(recipe)`. Each stage resumes from its checkpoint in `folder`."""

    recipe: WorldRecipe
    plans: dict[str, GaussianPlan]
    noised_count: float
    randomness: Randomness = Randomness()
    compute: Compute = Compute()
    folder: RunFolder | None = None
    seed: int = 0
    dynamics: ModuleFactory | None = None
    """Makes the members of the ensemble, in place of dense networks."""
    public: PublicSources = field(default_factory=PublicSources)

    def initial_world(self, spaces: Spaces, task: Task | None = None) -> WorldModel:
        """Untrained, with weights that follow the seed. `task` is where its episodes start, if anywhere."""
        recipe, generator = self.recipe, torch.Generator().manual_seed(self.seed)
        states, actions = spaces.observation_dim, spaces.action_dim

        def gain(part: NetworkRecipe) -> float:
            # Natural steps below a faint last layer would be huge.
            return 1.0 if part.optimiser == "natural" else 0.1

        def network(part: NetworkRecipe, inputs: int, outputs: int) -> EnsembleMLP:
            return EnsembleMLP(part.members, (inputs, *part.hidden, outputs), "silu", generator, gain(part))

        world = WorldModel(spaces, recipe.horizon or 0)
        if model := recipe.model:
            world.dynamics = self.initial_dynamics(
                spaces, model.members, model.hidden, generator, gain(model)
            )
        if task and not task.registered:
            world.state_space = StateSpace.of(task)
        if recipe.prior:
            world.prior = BehaviourPrior(network(recipe.prior, states, actions))
        if recipe.start:
            world.start = StartModel.initial(states, generator)
        if recipe.termination:
            world.termination = TerminationModel(network(recipe.termination, states, 1))
        return world.to(self.compute.device)

    def initial_dynamics(
        self, spaces: Spaces, members: int, hidden: tuple[int, ...], generator: torch.Generator, gain: float
    ) -> Dynamics:
        inputs, outputs = spaces.dynamics_sizes
        if self.dynamics is not None:
            return Dynamics(build_ensemble(self.dynamics, members, inputs, outputs, self.seed))
        return Dynamics(EnsembleMLP(members, (inputs, *hidden, outputs), "silu", generator, gain))

    def fit(self, records: Records, world: WorldModel) -> WorldModel:
        """Fit the `initial_world`, in place."""
        least_return = self._statistics(records, world)
        recipe = self.recipe
        if world.start and recipe.start:
            self._train("start", recipe.start, world, objectives.start_objective(world, records))
        if world.termination and recipe.termination:
            self._train(
                "termination", recipe.termination, world, objectives.termination_objective(world, records)
            )
        if world.prior and recipe.prior:
            self._train(
                "prior", recipe.prior, world, objectives.prior_objective(world, records, least_return)
            )
        if world.dynamics and recipe.model:
            self._fit_dynamics(records, world, recipe.model)
        return world

    def _fit_dynamics(self, records: Records, world: WorldModel, recipe: NetworkRecipe) -> None:
        if pretraining := self.recipe.pretraining:
            pretrain(world, self.public, pretraining, Journal(self.folder, "pretraining"), self.seed)
        held_out = trust.held_out_rows(records) if self.recipe.trust_share else None
        self._train(
            "dynamics", recipe, world, objectives.dynamics_objective(world, records, recipe, held_out)
        )
        if recipe.draws:
            _replace_by_draws(world, recipe.draws, self.seed)
        if held_out is None:
            return
        journal = Journal(self.folder, "model_error")
        if saved := journal.restore():
            world.error = ModelError.model_validate(saved[2]) if saved[2] else None
        else:
            world.error = trust.measure_error(world, records, held_out, self._means("model_error"))
            journal.save(0, {}, world.error.model_dump() if world.error else {})

    def trainer(self, name: str, network: NetworkRecipe) -> FedAvg:
        return FedAvg(
            self.plans[name],
            self.noised_count,
            Clipping(network.clip_norm, network.clipping == "per_layer", network.normalise),
            LocalTraining(network.local_epochs, network.batch_size, network.local_learning_rate),
            Server(network.optimiser, network.learning_rate, network.decay, network.weight_decay),
            self.randomness,
            self.compute.dtype,
        )

    def _train(self, name: str, recipe: NetworkRecipe, world: WorldModel, objective: Objective) -> None:
        part, journal = getattr(world, name), Journal(self.folder, name)
        snapshots = self.trainer(name, recipe).fit(part.network, objective, journal, recipe.snapshots)
        part.network = part.network.stacked(snapshots)

    def _means(self, name: str) -> NoisedMeans:
        return NoisedMeans(self.plans[name], self.noised_count, self.randomness)

    def _statistics(self, records: Records, world: WorldModel) -> float | None:
        """Set the world's scalers and horizon. Returns the least return that the prior clones."""
        journal = Journal(self.folder, "statistics")
        if saved := journal.restore():
            _, tensors, description = saved
            if "termination" not in description["parts"]:
                world.termination = None
            world.load_state_dict(world.state_dict() | tensors)
            world.horizon, world.action_power = (
                description["horizon"],
                float(np.float32(description["action_power"])),
            )
            saved_return: float | None = description["least_return"]
            return saved_return
        if "scale_search" in self.plans:
            # Cloning needs the reward's scale only to rank episodes.
            with_targets = self.recipe.model is not None or "return_quantile" in self.plans
            fit_scalers(
                world, records, self._means("scale_search"), self._means("scale_moments"), with_targets
            )
        if "whitening" in self.plans:
            fit_whitening(world, records, self._means("whitening"))
        if "episode_length" in self.plans:
            search = self._means("episode_length")
            world.horizon = round(
                2 ** quantile(np.log2(records.data.lengths), records.episode_units, 0.6, (0, 14), search)
            )
        if world.termination is not None:
            share = objectives.LAST_STEP_SHARE
            world.termination.oversampling.fill_(math.log1p(world.horizon * share / (1 - share)))
            if not self._episodes_terminate(records):
                world.termination = None
        least_return = self._least_return(records, world)
        journal.save(0, world.state_dict(), world.description() | {"least_return": least_return})
        return least_return

    def _episodes_terminate(self, records: Records) -> bool:
        """Whether terminations stand out from the noise. A policy would exploit a model of none."""
        ended = records.data.terminated[records.data.last_rows]
        any_ended = np.bincount(records.episode_units, ended) > 0
        means = self._means("termination_rate")
        return bool(means.ask([any_ended[:, None].astype(np.float64)], 1.0)[0] > 3.5 * means.deviation(1.0))

    def _least_return(self, records: Records, world: WorldModel) -> float | None:
        if "return_quantile" not in self.plans or self.recipe.prior is None:
            return None
        scale = float(world.targets.scale[-1])
        # On this scale the search resolves returns of either sign and any size to about one percent.
        values = np.arcsinh(records.returns / scale)
        level = 1 - self.recipe.prior.keep
        return scale * math.sinh(
            quantile(values, records.episode_units, level, (-16, 16), self._means("return_quantile"))
        )


def _replace_by_draws(world: WorldModel, pairs: int, seed: int) -> None:
    """An ensemble for the price of one network, where members trained side by side would split the budget."""
    assert world.dynamics is not None
    network = world.dynamics.network
    assert isinstance(network, EnsembleMLP)
    world.dynamics.network = network.stacked(draws_around(network, fitted_probes(world), pairs, seed))
    world.dynamics.draws = pairs
