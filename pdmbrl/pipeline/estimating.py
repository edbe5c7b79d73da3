"""`pdmbrl estimate`: the order of its stages, and of what it writes."""

import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from pdmbrl.common.compute import exact_float32
from pdmbrl.common.console import note
from pdmbrl.common.cores import shared_cores
from pdmbrl.common.destinations import PRIVACY_FILE
from pdmbrl.common.errors import UserError
from pdmbrl.config.estimate import EstimateConfig
from pdmbrl.config.train import TrainConfig
from pdmbrl.data.trajectories.load import DataSource
from pdmbrl.estimates import judging
from pdmbrl.estimates.assessment import Queries
from pdmbrl.migrations.deltas import with_original_delta
from pdmbrl.models.judgement import ESTIMATE_FILE, Judgement, StatedEstimate, surest_gain
from pdmbrl.models.loading import STATEMENT_FILE, read_guarantee
from pdmbrl.nets.modules import ModuleFactory
from pdmbrl.pipeline.estimate_data import EstimateData
from pdmbrl.pipeline.inputs import Dataset
from pdmbrl.pipeline.judged_runs import JudgedRun
from pdmbrl.pipeline.own_parts import OwnParts
from pdmbrl.pipeline.planning import plan_budget
from pdmbrl.pipeline.recognition import ledger_of
from pdmbrl.pipeline.world_stage import WorldStage, warn_if_drowned
from pdmbrl.privacy.budget import Budget, Request
from pdmbrl.privacy.delta import DEFAULT_DELTA, delta_for, warn_of_large_delta
from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.privacy.ledger_account import Entry
from pdmbrl.privacy.ledger_charge import Charge, charged
from pdmbrl.privacy.plans import GaussianPlan
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.reports.found_estimates import ESTIMATES_FOLDER, note_estimate, read_estimate
from pdmbrl.reports.statement import rounded_up, statement, with_caveats
from pdmbrl.reports.verdicts import estimate_findings
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.interrupts import deferred_interrupts
from pdmbrl.runs.lifecycle import Lifecycle, RunKind, publish
from pdmbrl.runs.stored import plain
from pdmbrl.tasks.formula import Formula
from pdmbrl.tasks.step_functions import CheckedFunction, StepFunction
from pdmbrl.world.records import Records
from pdmbrl.world.released import ReleasedWorld
from pdmbrl.world.survey import Mechanisms

ESTIMATING = RunKind("estimate", "estimate_run", paths=("dataset",), may_change=("run", "columns", "env"))
# Beside about 1 for a world model that has to be fitted first.
_SHARE_BESIDE_A_MODEL = 0.6


@dataclass(frozen=True)
class EstimateResult:
    """What `estimate` released. Of several runs, the single figures are those with the highest `gain_low`."""

    out: Path
    """The estimate's folder. Only its release/ may be published."""
    estimate: float
    """The policy's expected return, with the interval `low` to `high`."""
    low: float
    high: float
    logged: float
    """The logged behaviour's."""
    gain_low: float
    """With `gain_high`, the interval for the policy's return less the logged behaviour's."""
    gain_high: float
    verdict: Literal["better", "worse", "undecided"]
    epsilon: float
    level: float
    runs: tuple[Judgement, ...]
    """Every figure of every run, in the order given."""
    guarantee: Guarantee
    statement: str
    """The verdicts, their assumptions and the guarantee, in plain words."""


@shared_cores()
@exact_float32()
def estimate(
    config: EstimateConfig,
    *,
    data: DataSource | None = None,
    reward_fn: StepFunction | None = None,
    termination_fn: StepFunction | None = None,
    dynamics: ModuleFactory | None = None,
) -> EstimateResult:
    """Judge released policies against the logged behaviour, privately, on units that they never saw.

    Args:
        config: The settings, as on the command line.
        data: Trajectories in memory, in any form that `load_trajectories` takes, in place of `dataset`.
        reward_fn: As in `train`. Both the policy and the logged behaviour are then judged by it.
        termination_fn: The one that `train` was given, if any.
        dynamics: Likewise.

    Raises:
        UserError: For a mistake in the settings or the data, or if the policy was trained on that data.
    """
    EstimateConfig.require(config)
    return _estimate(config, OwnParts.of(data, None, reward_fn, termination_fn, dynamics))


def estimate_aside(
    config: TrainConfig, run: RunFolder, own: OwnParts, whole: Dataset | None
) -> EstimateResult:
    """The estimate of `train estimate=true`, begun or resumed. `whole` is its data, where that is at hand."""
    out = run.path / ESTIMATES_FOLDER / "aside"
    if RunFolder.is_run(out) and (folder := RunFolder.open(out)).has(ESTIMATE_FILE):
        return _result(folder)
    if whole is None:
        raise UserError(
            f"The policy is released, but its estimate needs {config.dataset}. Put it back, and resume."
        )
    privacy = replace(config.privacy, delta=read_guarantee(run).delta)  # Both parts have one guarantee.
    settings = EstimateConfig(run.path, privacy=privacy, out=out, resume=True, population=config.population)
    return _estimate(settings, replace(own, data=whole.records.data, env=None, learner=None), run.run_id)


def _estimate(config: EstimateConfig, own: OwnParts, beside: str | None = None) -> EstimateResult:
    """`beside` is the id of the training run whose epsilon it shares, since it reads only the other units."""
    runs = [JudgedRun.open(run, config.env, own) for run in config.runs]
    first = runs[0].folder
    parent = first.path / ESTIMATES_FOLDER if first.is_own() else Path("runs")
    life = Lifecycle(ESTIMATING, config.out, config.resume, parent)
    config = with_original_delta(config, life.start)
    life.check_settings(config)
    data = EstimateData.read(config, runs, own.data, life.start)
    if beside and not data.is_aside:
        raise UserError(f"This is not the data from which {first.path} set units aside. Give the original.")
    own.check_for_records(runs[0].world.spaces)
    plan = _Plan.of(config, runs, data.records, own)
    if life.start is None:
        spaces = runs[0].world.spaces
        own.check_reward(config.reward_formula or runs[0].formula, spaces, None)
    digests = {"dataset": data.digest, "run": "/".join(run.digest for run in runs)}
    digests |= own.checked_digests(runs[0].world.spaces, None)
    life.check_inputs(digests)
    privacy, unit = config.privacy, data.records.unit
    delta = delta_for(privacy.delta, data.records.count)
    warn_if_drowned(data.records.count, privacy.epsilon, delta)
    warn_of_large_delta(privacy.delta, data.records.count)
    with life.opened() as folder, deferred_interrupts():
        label = f"estimate in {folder.path.resolve()}"
        reservation = Entry.reservation(label, privacy.epsilon, delta, unit, data.sheets[0].partitions)
        with charged(ledger_of(data.sheets), folder.run_id, replace(reservation, beside=beside)) as charge:
            life.remember(folder, config, digests)
            guarantee, judgements = plan.run(folder, charge)
        guarantee = _with_reservations(guarantee, runs, data, own)
        if data.is_aside and not all(run.private for run in runs):
            charge.ledger.record(folder.run_id, guarantee)  # Its entry must be void too.
        stated = StatedEstimate(level=config.level, set_aside=data.is_aside, runs=judgements)
        text = "\n\n".join([estimate_findings(stated), statement(guarantee)])
        publish(folder, guarantee.to_json(), text, {ESTIMATE_FILE: stated.model_dump()})
    note_estimate(folder, stated)
    return _result(folder)


def _result(folder: RunFolder) -> EstimateResult:
    stated, guarantee = read_estimate(folder), Guarantee.from_json(folder.read_json(PRIVACY_FILE))
    best = surest_gain(stated.runs)
    return EstimateResult(
        folder.path,
        **best.model_dump(include={*EstimateResult.__dataclass_fields__}),
        epsilon=guarantee.epsilon,
        level=stated.level,
        runs=tuple(stated.runs),
        guarantee=guarantee,
        statement=plain(folder.read_bytes(STATEMENT_FILE).decode()).rstrip(),
    )


@dataclass(frozen=True)
class _Plan:
    """What is to be judged, and how. `reward` is a known one, which takes the place of the data's."""

    config: EstimateConfig
    runs: list[JudgedRun]
    records: Records
    reward: CheckedFunction | None
    own: OwnParts

    @classmethod
    def of(cls, config: EstimateConfig, runs: list[JudgedRun], records: Records, own: OwnParts) -> "_Plan":
        schema, data = runs[0].policy.schema, records.data
        if len({_columns(run) for run in runs}) > 1:
            raise UserError("These runs' policies take different columns. Judge them one at a time.")
        formulas = {config.reward_formula or run.formula for run in runs}
        if own.reward_fn and config.reward_formula:
            raise UserError("reward_fn and reward_formula both give the reward. Leave one of them out.")
        if len(formulas) > 1 and not own.reward_fn:
            raise UserError(
                "These runs were trained for different rewards. Say which counts with reward_formula."
            )
        reward = own.reward_fn
        if reward is None and (formula := formulas.pop()):
            reward = CheckedFunction("reward_formula", Formula(formula, schema), gives_flags=False)
        if reward is None and data.rewards is None:
            raise UserError(
                f"{data.source} has no rewards to judge a policy by. Name them with columns.reward or "
                "columns.outcome, or give a reward_formula."
            )
        if reward and data.step_rewards:
            if data.outcome is not None:
                raise UserError(
                    f"{data.source} has rewards, which {reward.name} replaces. Set columns.reward=none."
                )
            records = Records(replace(data, rewards=None))
        plan = cls(config, runs, records, reward, own)
        if len({run.policy.schema.model_dump_json() for run in plan.without_models}) > 1:
            raise UserError(
                "These runs have no world model, and differ in their columns' values. Judge each alone."
            )
        for run in runs:
            if not (run.is_weighed or run in plan.without_models):
                run.world.use_functions(None, own.termination_fn)
        return plan

    @property
    def without_models(self) -> list[JudgedRun]:
        has_outcome = self.records.data.outcome is not None
        return [run for run in self.runs if run.needs_a_model(self.reward is not None, has_outcome)]

    def run(self, folder: RunFolder, charge: Charge) -> tuple[Guarantee, list[Judgement]]:
        privacy, asked, lacking = (
            self.config.privacy,
            [run.requests() for run in self.runs],
            self.without_models,
        )
        guarded, randomness, fitted = charge.guarding(folder), Randomness(privacy.noise_seed), None
        if lacking:
            note(
                f"{lacking[0].folder.path} has no world model to be judged in, so one is fitted to this data."
            )
            released = self._judge_stage(lacking[0], asked, folder, charge)
            guarantee, fitted = released.guarantee, released.world.cpu()
        else:
            budget = Budget(privacy.epsilon, DEFAULT_DELTA, self.records.unit, privacy.accountant, randomness)
            delta = partial(delta_for, privacy.delta)
            plan_budget(budget, self.records.count, delta, lambda _: judging.requests(asked), guarded)
            guarantee = with_caveats(budget.guarantee(), *self.records.data.caveats)
            charge.record(guarantee)
        if saved := guarded.load_checkpoint("judgements"):
            return guarantee, [Judgement.model_validate(each) for each in saved[1]["runs"]]
        planned = guarded.load_checkpoint("plan")
        assert planned
        events = (event for event in guarantee.events if event.name.startswith("estimate_"))
        plans = {event.name: GaussianPlan.from_event(event) for event in events}
        queries = Queries(Mechanisms(plans, planned[1]["noised_count"], randomness))
        worlds = [fitted if fitted and run in lacking else run.world for run in self.runs]
        cases = [run.case(world, self.reward, self.own) for run, world in zip(self.runs, worlds, strict=True)]
        judgements = judging.judge(cases, self.records, self.reward, self.config.level, queries)
        guarded.save_checkpoint("judgements", {}, {"runs": [each.model_dump() for each in judgements]})
        return guarantee, judgements

    def _judge_stage(
        self, run: JudgedRun, asked: list[list[Request]], folder: RunFolder, charge: Charge
    ) -> ReleasedWorld:
        """Fit a world model, under one plan with the estimate's own mechanisms."""
        spaces = replace(run.world.spaces, has_reward=self.records.data.rewards is not None)
        dataset = Dataset(self.records, spaces, spaces.task())
        own = OwnParts(termination_fn=self.own.termination_fn)
        stage = WorldStage.of(TrainConfig(privacy=self.config.privacy), dataset, own)
        further = tuple(judging.requests(asked, _SHARE_BESIDE_A_MODEL))
        return replace(stage, further=further).run(dataset, folder, charge)


def _columns(run: JudgedRun) -> tuple[str, ...]:
    schema = run.policy.schema
    observations = (column.name for column in schema.observations)
    return (*observations, *(column.model_dump_json() for column in schema.actions))


def _with_reservations(
    guarantee: Guarantee, runs: list[JudgedRun], data: EstimateData, own: OwnParts
) -> Guarantee:
    guarantee = own.stated_in(guarantee, ("reward_fn", "termination_fn", "dynamics"))
    if "reward_fn" in own.given() or "termination_fn" in own.given():
        guarantee = with_caveats(
            guarantee,
            "It called the functions that it was given on the logs, and holds only if they go by each "
            "row alone.",
        )
    epsilon, delta = max(run.epsilon for run in runs), max(run.delta for run in runs)
    if data.is_aside and epsilon < math.inf and (guarantee.epsilon < epsilon or guarantee.delta < delta):
        caveat = (
            "That is for the units that were set aside. It judges a policy made from the others, who have "
            f"epsilon = {rounded_up(epsilon):g} and delta = {delta:g}."
        )
        guarantee = with_caveats(guarantee, caveat)
    if all(run.private for run in runs):
        return guarantee
    if data.is_aside:
        return guarantee.voided("it judges a policy of the same dataset that is not private")
    return with_caveats(
        guarantee, "It judges a policy that is not private, and may reveal that policy's own data."
    )
