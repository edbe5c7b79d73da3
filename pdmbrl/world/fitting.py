"""Fitting a world model privately: the order in which its mechanisms run."""

import math
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from pdmbrl.common.compute import Compute
from pdmbrl.config.limits import MOST_CORRELATED
from pdmbrl.config.recipe import NetworkRecipe, PretrainingRecipe, WorldRecipe
from pdmbrl.models.dynamics import Dynamics
from pdmbrl.models.effects import Cells, Effects
from pdmbrl.models.episodes import EndingModel, StartModel, TerminationModel
from pdmbrl.models.model_error import ModelError
from pdmbrl.models.prior import BehaviourPrior
from pdmbrl.models.state_space import StateSpace
from pdmbrl.models.world import Spaces, WorldModel
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.nets.module_checks import build_ensemble
from pdmbrl.nets.modules import ModuleFactory
from pdmbrl.privacy.curvature import draws_around
from pdmbrl.privacy.fedavg import Clipping, FedAvg, Server
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.updates import LocalTraining, Objective, Probes
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.journal import Journal
from pdmbrl.tasks.formula import Formula
from pdmbrl.tasks.schema import Schema
from pdmbrl.tasks.task import Task
from pdmbrl.world import objectives, settling, trust
from pdmbrl.world.coding import coded
from pdmbrl.world.constants import with_constants
from pdmbrl.world.evidence import Evidence
from pdmbrl.world.lending import Lender
from pdmbrl.world.lengths import calibrate_endings
from pdmbrl.world.probes import fitted_probes
from pdmbrl.world.public import PublicSources, pretrain
from pdmbrl.world.records import Records, rows_worth_drawing
from pdmbrl.world.requests import requests as requests
from pdmbrl.world.returns import step_rewards
from pdmbrl.world.scaling import chance_mixing
from pdmbrl.world.selecting import Selector
from pdmbrl.world.steadying import SteadyingFitter
from pdmbrl.world.survey import ScalerFit, Survey, surveyed

# Random logs cannot repair what noise undoes where the explorers went.
_STEP_AFTER_EXPLORING = 0.2


@dataclass(frozen=True)
class WorldFitter:
    """Runs the `gate`'s plans, made from `requests(recipe)`. Each stage resumes from `folder`."""

    recipe: WorldRecipe
    gate: Gate[Records]
    compute: Compute = Compute()
    folder: RunFolder | None = None
    seed: int = 0
    dynamics: ModuleFactory | None = None
    """Makes the members of the ensemble, in place of dense networks."""
    public: PublicSources = field(default_factory=PublicSources)
    formula: str | None = None
    log_failure: float = -math.inf
    """Of the chance that a value which only one unit holds is selected."""

    def settled(self, records: Records, spaces: Spaces) -> Spaces:
        """`spaces` with what their schema leaves open. It fixes the networks' sizes, so it comes first."""
        if not {"column_kinds", "category_values", "constant_columns"} & self.gate.plans.keys():
            return spaces
        journal, schema = Journal(self.folder, "schema"), spaces.schema
        if saved := journal.restore():
            return replace(spaces, columns=Schema.model_validate(saved[2]))
        if "category_values" in self.gate.plans:
            schema = settling.with_values(schema, records, self.gate, self.log_failure)
        if "constant_columns" in self.gate.plans:
            schema = with_constants(schema, records, self.gate, self.gate.count)
        if "column_kinds" in self.gate.plans:
            schema = settling.with_kinds(
                schema, records, self.gate, self.gate.count, finds_new=self.recipe.start is not None
            )
        journal.save(0, {}, schema.to_json())
        return replace(spaces, columns=schema)

    def initial_world(self, spaces: Spaces, task: Task | None = None) -> WorldModel:
        """Untrained, with weights that follow the seed. `task` is where its episodes start, if anywhere."""
        recipe, generator = self.recipe, torch.Generator().manual_seed(self.seed)
        schema = spaces.schema

        def gain(part: NetworkRecipe) -> float:
            # Natural steps below a faint last layer would be huge.
            return 1.0 if part.optimiser == "natural" else 0.1

        def network(part: NetworkRecipe, inputs: int, outputs: int) -> EnsembleMLP:
            return EnsembleMLP(part.members, (inputs, *part.hidden, outputs), "silu", generator, gain(part))

        world = WorldModel(spaces, recipe.horizon or 0)
        world.samples = recipe.samples
        if model := recipe.model:
            world.dynamics = self.initial_dynamics(
                spaces, model.members, model.hidden, generator, gain(model)
            )
        if task and not task.registered:
            world.state_space = StateSpace.of(task)
        if recipe.prior:
            world.prior = BehaviourPrior(
                network(recipe.prior, schema.state_width, schema.choice_dim), schema.group_sizes
            )
        if recipe.start:
            world.start = StartModel.initial(spaces.observation_dim, generator)
        if recipe.termination:
            world.termination = TerminationModel(network(recipe.termination, schema.state_width, 1))
        if recipe.ending:
            world.ending = EndingModel(network(recipe.ending, schema.state_width + schema.action_width, 2))
        return world.to(self.compute.device)

    def initial_dynamics(
        self, spaces: Spaces, members: int, hidden: tuple[int, ...], generator: torch.Generator, gain: float
    ) -> Dynamics:
        inputs, outputs = spaces.dynamics_sizes
        if self.dynamics is not None:
            return Dynamics(build_ensemble(self.dynamics, members, inputs, outputs, self.seed))
        return Dynamics(EnsembleMLP(members, (inputs, *hidden, outputs), "silu", generator, gain))

    def fit(self, records: Records, world: WorldModel, fit_scalers: ScalerFit | None = None) -> WorldModel:
        """Fit the `initial_world` to `coded_records`, in place. `fit_scalers` replaces the private ones."""
        recipe, formula = self.recipe, Formula(self.formula, world.schema) if self.formula else None
        survey = surveyed(
            world, records, recipe, self.gate, formula, Journal(self.folder, "statistics"), fit_scalers
        )
        if world.start and recipe.start:
            self._train("start", recipe.start, world, objectives.start_objective(world, records))
        if world.termination and recipe.termination:
            objective = objectives.termination_objective(world, records)
            self._train("termination", recipe.termination, world, objective)
        if world.ending and (ending := recipe.ending):
            ending = replace(ending, batch_size=rows_worth_drawing(world, ending.batch_size))
            objective = objectives.ending_objective(world, records, ending.batch_size)
            self._train("termination", ending, world, objective, part="ending")
        lender = Lender(self.trainer, self.folder)
        if world.prior and recipe.prior:
            self._fit_prior(records, world, survey, lender)
        if "action_effects" in self.gate.plans:
            self._measure_effects(records, world, survey, formula)
        if world.dynamics and recipe.model:
            world.lent_rounds = lender.close()
            self._fit_dynamics(records, world, recipe.model)
            self._calibrate(records, world)
        return world

    def pretrain(self, world: WorldModel, recipe: PretrainingRecipe) -> Tensor | None:
        return pretrain(world, self.public, recipe, self.folder, self.seed)

    def _fit_prior(self, records: Records, world: WorldModel, survey: Survey, lender: Lender) -> None:
        """With some of the dynamics' rounds, if the logs call for that."""
        recipe, borrower = self.recipe, (world, records, self.gate, lender, self.seed)
        assert recipe.prior is not None
        objective = objectives.prior_objective(world, records, survey.least_return)
        selector = recipe.selecting and Selector(*borrower, recipe.selecting, objective)
        if selector and selector.is_called_for():
            selector.fit_prior(_drawing_enough(recipe.prior, world))
        else:
            self._train("prior", recipe.prior, world, objective)
        # Actions depart from a selective prior by their behaviour, and not by chance.
        if recipe.steadying and not world.is_selective:
            fitter = SteadyingFitter(*borrower, recipe.steadying)
            world.steadying = fitter.fit() if fitter.is_called_for() else None

    def _fit_dynamics(self, records: Records, world: WorldModel, recipe: NetworkRecipe) -> None:
        explored = self.pretrain(world, self.recipe.pretraining) if self.recipe.pretraining else None
        world.is_explored = explored is not None
        if world.is_explored:
            recipe = replace(recipe, learning_rate=_STEP_AFTER_EXPLORING * recipe.learning_rate)
        held_out = trust.held_out_rows(records) if self.recipe.trust_share else None
        objective = objectives.dynamics_objective(world, records, recipe, held_out, explored)
        self._train("dynamics", recipe, world, objective, lent=world.lent_rounds)
        if recipe.draws:
            _replace_by_draws(world, fitted_probes(world, explored), recipe.draws, self.seed)
        if held_out is None:
            return
        journal = Journal(self.folder, "model_error")
        if saved := journal.restore():
            world.error = ModelError.model_validate(saved[2]) if saved[2] else None
        else:
            world.error = trust.measure_error(world, records, held_out, self.gate)
            journal.save(0, {}, world.error.model_dump() if world.error else {})

    def _measure_effects(
        self, records: Records, world: WorldModel, survey: Survey, formula: Formula | None
    ) -> None:
        journal = Journal(self.folder, "effects")
        if saved := journal.restore():
            for number, column in enumerate(saved[2]["columns"]):
                cells = Cells(saved[1][f"{number}.cells.centres"], column)
                world.effects.append(Effects(cells, sum(world.schema.group_sizes)))
            world.effects.to(world.device).load_state_dict(saved[1])
            return
        rewards = step_rewards(records.data, formula)
        evidence = Evidence(world, records, rewards, survey.returns, self.gate)
        clustering = "cells" in self.gate.plans
        tables = evidence.measure(clustering, self.recipe.columns.effect_tables > clustering, self.seed)
        world.effects.extend(tables)
        journal.save(0, world.effects.state_dict(), {"columns": [table.cells.column for table in tables]})

    def _calibrate(self, records: Records, world: WorldModel) -> None:
        """Make whole episodes resemble the logged ones, now that single steps do."""
        if "error_correlation" in self.gate.plans and world.observation_dim <= MOST_CORRELATED:
            journal = Journal(self.folder, "error_correlation")
            if saved := journal.restore():
                world.chance_mixing = saved[1]["mixing"].to(world.device)
            else:
                world.chance_mixing = chance_mixing(world, records, self.gate)
                journal.save(0, {"mixing": world.chance_mixing}, {})
        if world.ending is not None and "episode_totals" in self.gate.plans:
            journal = Journal(self.folder, "episode_totals")
            if saved := journal.restore():
                world.ending.offsets.copy_(saved[1]["offsets"])
            else:
                calibrate_endings(world, records, self.gate, self.seed)
                journal.save(0, {"offsets": world.ending.offsets}, {})

    def trainer(self, name: str, network: NetworkRecipe) -> FedAvg:
        return FedAvg(
            self.gate,
            name,
            Clipping(network.clip_norm, network.clipping == "per_layer", network.normalise),
            LocalTraining(network.local_epochs, network.batch_size, network.local_learning_rate),
            Server(network.optimiser, network.learning_rate, network.decay, network.weight_decay),
            self.compute.dtype,
        )

    def _train(
        self,
        name: str,
        recipe: NetworkRecipe,
        world: WorldModel,
        objective: Objective,
        part: str | None = None,
        lent: int = 0,
    ) -> None:
        """By the rounds of the plan `name` after those `lent`, the `part` of the world, or its namesake."""
        module, journal = getattr(world, part or name), Journal(self.folder, name)
        trainer = self.trainer(name, _drawing_enough(recipe, world))
        trainer = replace(trainer, rounds=range(lent, self.gate.plans[name].rounds))
        snapshots = trainer.fit(module.network, objective, journal, recipe.snapshots)
        module.network = module.network.stacked(snapshots)


def coded_records(records: Records, world: WorldModel) -> Records:
    return Records(coded(records.data, world.observations))


def _drawing_enough(recipe: NetworkRecipe, world: WorldModel) -> NetworkRecipe:
    if recipe.local_epochs:
        return recipe
    return replace(recipe, batch_size=rows_worth_drawing(world, recipe.batch_size))


def _replace_by_draws(world: WorldModel, probes: Probes, pairs: int, seed: int) -> None:
    """An ensemble for the price of one network, where members trained side by side would split the budget."""
    assert world.dynamics is not None
    network = world.dynamics.network
    assert isinstance(network, EnsembleMLP)
    world.dynamics.network = network.stacked(draws_around(network, probes, pairs, seed))
    world.dynamics.draws = pairs
