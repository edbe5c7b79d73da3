"""The stage that spends budget: from records to a world model."""

import math
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from pdmbrl.common.compute import Compute, choose_compute
from pdmbrl.common.console import warn
from pdmbrl.common.errors import UserError
from pdmbrl.config.recipe import WorldRecipe
from pdmbrl.config.train import (
    ModelConfig,
    PriorConfig,
    PublicConfig,
    StartConfig,
    TrainConfig,
    TrainPrivacyConfig,
)
from pdmbrl.methods import method_named, recipes
from pdmbrl.methods.keys import warn_of_network_keys, warn_unused
from pdmbrl.methods.method import Method
from pdmbrl.methods.problem import Cohort, Problem
from pdmbrl.methods.stage_lists import stages_of
from pdmbrl.migrations.checkpoints import upgrade_checkpoints
from pdmbrl.models.loading import StoredWorld
from pdmbrl.models.parts import Part
from pdmbrl.models.world import Spaces
from pdmbrl.pipeline.exploring import learn_explorer
from pdmbrl.pipeline.inputs import Dataset
from pdmbrl.pipeline.own_parts import WORLD_PARTS, OwnParts
from pdmbrl.pipeline.planning import plan_budget
from pdmbrl.pipeline.problems import problem_of
from pdmbrl.pipeline.public_inputs import public_caveats, public_names
from pdmbrl.pipeline.widths import check_widths
from pdmbrl.privacy.budget import Budget
from pdmbrl.privacy.delta import DEFAULT_DELTA, delta_for, warn_of_large_delta
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.privacy.ledger_charge import Charge
from pdmbrl.privacy.plans import allowed_log_failure, threshold_details
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.reports.statement import with_caveats
from pdmbrl.rewards.spending import relative_noise
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.stored import cause_of
from pdmbrl.stages.runner import encoded, run_stages, untrained
from pdmbrl.stages.shared.pretraining import PublicSources
from pdmbrl.stages.shared.records import Records
from pdmbrl.stages.shared.released import ReleasedWorld
from pdmbrl.stages.stage import Given, Parts, Stage, requests_of

# A run asks for hundreds of means, so where a lone one is this noisy, none of them says anything.
_DROWNING_NOISE = 0.02
_THRESHOLD_DELTA_SHARE = 0.1


@dataclass(frozen=True)
class WorldStage:
    """How a world model is to be fitted. Every field is public; records are only ever call arguments."""

    method: Method
    problem: Problem
    privacy: TrainPrivacyConfig
    model: ModelConfig = field(default_factory=ModelConfig)
    prior: PriorConfig = field(default_factory=PriorConfig)
    seed: int = 0
    compute: Compute = Compute()
    own: OwnParts = field(default_factory=OwnParts)
    public: PublicConfig = field(default_factory=PublicConfig)
    sources: PublicSources = field(default_factory=PublicSources)
    formula: str | None = None
    start: StartConfig = field(default_factory=StartConfig)

    @classmethod
    def of(
        cls,
        config: TrainConfig,
        dataset: Dataset,
        own: OwnParts,
        sources: PublicSources | None = None,
        edition: int | None = None,
    ) -> "WorldStage":
        """`edition` is that of the recipes with which a resumed run began."""
        task, own_termination = dataset.task, own.termination_fn is not None
        horizon = config.horizon or (task.horizon if task else None)
        problem = problem_of(dataset.spaces, horizon, task is not None, own_termination, config.task_size)
        compute = choose_compute(config.device, config.precision)
        method = method_named(config.method, edition)
        if method.edition is None:  # A run that an earlier release began is paid for, and must go on.
            check_widths(dataset)
        needs_model = bool(recipes.chosen(config.policy) or config.reward or own.reward_fn or own.learner)
        problem = replace(problem, has_formula=config.reward_formula is not None, needs_model=needs_model)
        privacy = config.privacy
        if (
            privacy.noise_multiplier is not None
        ):  # Epsilon then follows from delta, before any count is drawn.
            privacy = replace(privacy, delta=privacy.delta or DEFAULT_DELTA)
        stage = cls(method, problem, privacy, config.model, config.prior, config.seed, compute, own)
        stage = replace(stage, formula=config.reward_formula if method.learns_dynamics else None)
        if "start.*" in method.takes:
            stage = replace(stage, start=config.start)
        if sources is None:
            return stage
        can_explore = not (sources.simulator is None or config.reward or own.reward_fn or own_termination)
        problem = replace(problem, has_public=True, can_explore=can_explore)
        sources = replace(sources, explore=partial(learn_explorer, problem, compute, stage.formula))
        return replace(stage, problem=problem, public=config.public, sources=sources)

    def check(self, keys: Collection[str], dataset: Dataset) -> None:
        """Before any budget is claimed: refuse what would fail, and warn of idle `keys` and of few units."""
        recipe = self.recipe(units := dataset.records.count)
        self.method.check_sizes(recipe, self.problem, self.model)
        self._check_it_would_open(recipe, dataset)
        warn_of_network_keys("model", keys, recipe.model)
        warn_of_network_keys("prior", keys, recipe.prior)
        if recipe.start is None:
            warn_unused("A task with an environment", [f"start.{key}" for key in recipes.chosen(self.start)])
        if self.own.dynamics is not None:
            warn_unused(
                "A network of your own", [key for key in ("model.hidden", "model.draws") if key in keys]
            )
        warn_if_drowned(units, self.epsilon, delta_for(self.privacy.delta, units))
        if self.epsilon < math.inf:
            warn_of_large_delta(self.privacy.delta, units)

    @cached_property
    def epsilon(self) -> float:
        """The most that the stage may spend."""
        return self.method.target_epsilon(self.privacy, self.model)

    def recipe(self, count: float) -> WorldRecipe:
        """For `count`, the noised number of units."""
        cohort = Cohort(count, self.privacy.epsilon, self.privacy.noise_multiplier)
        own_dynamics = self.own.dynamics is not None
        return recipes.world_recipe(
            self.method, self.problem, cohort, self.model, self.prior, own_dynamics, self.public, self.start
        )

    def stages(self, recipe: WorldRecipe) -> list[Stage]:
        return stages_of(recipe, self.method.exact_ensemble(self.problem, self.model))

    def given(self, dataset: Dataset) -> Given:
        task = dataset.task if self.method.learns_dynamics else None
        own = self.own.dynamics, self.sources, self.own.termination_fn is not None
        return Given(dataset.spaces, task, self.seed, self.compute, None, self.formula, *own)

    def plan(
        self, dataset: Dataset, folder: RunFolder | None = None
    ) -> tuple[list[Stage], Gate[Records], Given, Guarantee]:
        """Release the count and divide the budget, or take both from the checkpoint in `folder`."""
        privacy, records = self.privacy, dataset.records
        # Selecting values can fail outright, with a chance that no Gaussian event holds.
        share = _THRESHOLD_DELTA_SHARE * self.problem.columns.selects_values

        def gaussian_delta(count: float) -> float:
            return (delta := delta_for(privacy.delta, count)) - share * delta

        budget = Budget(
            self.epsilon, DEFAULT_DELTA, records.unit, privacy.accountant, Randomness(privacy.noise_seed)
        )
        count = plan_budget(
            budget,
            records.count,
            gaussian_delta,
            lambda count: requests_of(self.stages(self.recipe(count))),
            folder,
        )
        recipe, delta = self.recipe(count), delta_for(privacy.delta, count)
        failure = share * delta
        guarantee = replace(
            budget.guarantee(), delta=delta, details=threshold_details(failure, self.epsilon, count)
        )
        guarantee = self._with_caveats(guarantee, records)
        if not self.method.private:
            reason = f"method={self.method.name} reads the raw data"
            guarantee = Guarantee(math.inf, delta, records.unit).voided(reason)
        log_failure = allowed_log_failure(failure, self.epsilon, count)
        given = replace(self.given(dataset), folder=folder, log_failure=log_failure)
        return self.stages(recipe), Gate(records, budget.plans(), count, budget.randomness), given, guarantee

    def run(self, dataset: Dataset, folder: RunFolder, charge: Charge) -> ReleasedWorld:
        stages, gate, given, guarantee = self.plan(dataset, charge.guarding(folder))
        # From here on noised values reach the terminal and TensorBoard, so the ledger must cover them first.
        charge.record(guarantee)
        upgrade_checkpoints(charge.guarding(folder))
        parts = run_stages(stages, gate, given)
        return ReleasedWorld.decode(
            self._encoded(parts, guarantee, self.recipe(gate.count)), self.own.dynamics
        )

    def _check_it_would_open(self, recipe: WorldRecipe, dataset: Dataset) -> None:
        """Store an untrained model, and hold it to all that a release is held to."""
        parts = untrained(self.stages(recipe), self.given(dataset))
        guarantee = Guarantee(math.inf, 0.0, dataset.records.unit).voided("it is untrained")
        content = self._encoded(parts, self._with_caveats(guarantee, dataset.records), recipe)
        try:
            StoredWorld.decode(content)
        except ValueError as error:
            raise UserError(
                f"This run's world model could not be opened again ({cause_of(error)}), so nothing was "
                "spent. Change that in the settings, the environment or the objects that were passed."
            ) from error

    def _with_caveats(self, guarantee: Guarantee, records: Records) -> Guarantee:
        guarantee = with_caveats(guarantee, *records.data.caveats, *public_caveats(self.public))
        return self.own.stated_in(guarantee, WORLD_PARTS)

    def _encoded(self, parts: Parts, guarantee: Guarantee, recipe: WorldRecipe) -> bytes:
        settings = self._settings(parts.spaces, guarantee) | asdict(recipe)
        dynamics = parts.done.get("dynamics", Part()).values
        if ensemble := self.method.exact_ensemble(self.problem, self.model):
            settings |= {"model": asdict(ensemble), "held_out_error": dynamics.get("held_out_error")}
        if settings.get("pretraining") and not dynamics.get("is_explored"):
            settings["pretraining"]["explorations"] = 0
        if error := parts.done.get("model_error", Part()).values:
            settings["model_error"] = error
        return encoded(parts, guarantee, settings)

    def _settings(self, spaces: Spaces, guarantee: Guarantee) -> dict[str, Any]:
        optional = {
            "env_settings": spaces.env_settings,
            "reference_returns": spaces.reference_returns,
            "task_size": None if self.problem.task_size == "auto" else self.problem.task_size,
            "own_parts": self.own.names(WORLD_PARTS),
            "reward_formula": self.formula,
            "schema": spaces.schema.to_json(),
            "public": public_names(self.public),
        }
        return {
            "method": self.method.name,
            "env": spaces.env_id,
            # A method without noise, or with a given noise multiplier, ignores the setting.
            "privacy": asdict(self.privacy) | {"epsilon": guarantee.epsilon, "delta": guarantee.delta},
            **{key: value for key, value in optional.items() if value},
        }


def warn_if_drowned(units: int, epsilon: float, delta: float) -> None:
    """Tell the holder, before any budget is claimed, if the data is too small for this epsilon."""
    if (noise := relative_noise(epsilon, delta, units)) > _DROWNING_NOISE:
        warn(
            f"With so few units ({units:,}), noise will drown the data at epsilon = {epsilon:.3g}: even one "
            f"mean that had the whole budget would be off by {noise:.0%} of its range. The budget is spent "
            f"all the same. Bring well over {math.ceil(units * noise / _DROWNING_NOISE):,} units, or raise "
            "privacy.epsilon."
        )
