"""What a training run publishes once its world model is fitted, and in which order."""

from dataclasses import asdict, dataclass, field
from typing import Any

from pdmbrl.common.console import note
from pdmbrl.models.policy import POLICY_FILE, Policy
from pdmbrl.models.world import WORLD_MODEL_FILE, WorldModel
from pdmbrl.pipeline.own_parts import POLICY_PARTS, OwnParts
from pdmbrl.pipeline.policy_stage import PolicyStage
from pdmbrl.pipeline.train_inputs import TrainInputs
from pdmbrl.policy.advice import advised_policy
from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.privacy.ledger import Ledger
from pdmbrl.reports.curves import learning_curve_png
from pdmbrl.reports.model_findings import (
    advice_finding,
    columns_finding,
    lending_finding,
    model_findings,
    selecting_finding,
    steadying_finding,
)
from pdmbrl.reports.statement import statement
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.journal import History, Journal
from pdmbrl.runs.lifecycle import publish
from pdmbrl.world.released import ReleasedWorld
from pdmbrl.world.requests import LENT_STAGES, NETWORK_STAGES


@dataclass(frozen=True)
class _Basis:
    """What the policy rests on, as the release states it. `policy` is set where none is left to learn."""

    policy: Policy | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    findings: tuple[str, ...] = ()
    falls_back: bool = False


def release(
    released: ReleasedWorld,
    stage: PolicyStage | None,
    inputs: TrainInputs,
    own: OwnParts,
    settings: dict[str, Any],
    folder: RunFolder,
) -> tuple[Guarantee, str]:
    """Publish the world model with the `settings`, then the policy. Returns what is stated of both."""
    world, reward, recipe = released.world, inputs.reward, None
    guarantee = reward.joined_with(released) if reward else released.guarantee
    settings = released.settings | settings | {"learned_reward": reward is not None, "policy": None}
    basis = _Basis(_clone(world) if world.dynamics is None else None)
    if stage:
        world.to(stage.compute.device).products = stage.compute.dtype
        world.use_functions(own.reward_fn, own.termination_fn)
        has_new_formula = settings.get("reward_formula") != released.settings.get("reward_formula")
        recipe = stage.recipe(world, own_reward=bool(reward or own.reward_fn or has_new_formula))
        basis = _Basis(settings={"policy": asdict(recipe)}) if recipe else _without_learning(world)
        guarantee = own.stated_in(guarantee, POLICY_PARTS)
        if names := own.names(POLICY_PARTS):
            settings["own_parts"] = settings.get("own_parts", {}) | names
    settings |= {"falls_back_to_prior": basis.falls_back, **basis.settings}
    if world.lent_rounds or world.is_selective:
        settings |= {"lent_rounds": world.lent_rounds, "clones_one_behaviour": world.is_selective}
    stated = statement(guarantee, *_findings(world, basis, settings))
    if folder.has(POLICY_FILE):
        note(f"The run in {folder.path} is finished already.")
        return guarantee, stated
    if guarantee.reasons != released.guarantee.reasons and (ledger := Ledger.of_run(folder.run_id)):
        ledger.record(folder.run_id, guarantee)  # The reward's segments void what the model's entry says.
    publish(
        folder, guarantee.to_json(), stated, {"config.json": settings, WORLD_MODEL_FILE: released.content}
    )

    policy = basis.policy
    if stage and recipe:
        records = inputs.dataset.records if inputs.dataset and not stage.method.private else None
        policy = stage.run(
            world, recipe, reward.model if reward else None, records, Journal(folder, "policy")
        )
    _publish_curves(folder)
    if policy is not None:
        folder.publish_tensors(POLICY_FILE, policy.state_dict(), policy.description())
    return guarantee, stated


def _clone(world: WorldModel) -> Policy:
    return Policy(world.observations, world.actions, None, world.prior)


def _without_learning(world: WorldModel) -> _Basis:
    """Where the model cannot help: the prior, with what the logs themselves show to improve on it."""
    if steadying := world.steadying:
        reach = float(steadying.reach)
        policy = Policy(world.observations, world.actions, steadying.network, world.prior, reach)
        return _Basis(policy, {"steadied_by": round(reach, 3)}, (steadying_finding(reach),))
    if world.effects and (advised := advised_policy(world)):
        share = advised.changed_share
        return _Basis(advised.policy, {"advised_share": round(share, 3)}, (advice_finding(share),))
    return _Basis(_clone(world), falls_back=True)


def _findings(world: WorldModel, basis: _Basis, settings: dict[str, Any]) -> list[str]:
    findings = model_findings(world, basis.falls_back) if settings.get("trust_share") else []
    if world.is_selective:
        findings.append(selecting_finding())
    if world.lent_rounds:
        findings.append(lending_finding(world))
    findings += basis.findings
    if world.spaces.columns:
        findings.append(columns_finding(world.schema, settings.get("reward_formula")))
    return findings


def _publish_curves(folder: RunFolder) -> None:
    history: History = {}
    for name in ("policy", *NETWORK_STAGES, *LENT_STAGES):
        history |= Journal(folder, name).history()
    folder.publish_bytes("learning_curve.png", learning_curve_png(history))
