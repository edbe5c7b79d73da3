"""What a training run publishes once its world model is fitted, and in which order."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from pdmbrl.common.console import note
from pdmbrl.migrations.improvements import stored_improvement
from pdmbrl.models.policy import POLICY_FILE, Policy
from pdmbrl.models.release import Release
from pdmbrl.models.world import WORLD_MODEL_FILE
from pdmbrl.pipeline.own_parts import POLICY_PARTS, OwnParts
from pdmbrl.pipeline.policy_stage import PolicyStage
from pdmbrl.pipeline.train_inputs import TrainInputs
from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.privacy.ledger import Ledger
from pdmbrl.reports.curves import learning_curve_png
from pdmbrl.reports.model_findings import columns_finding, mixture_finding, model_findings
from pdmbrl.reports.statement import statement
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.journal import History, Journal
from pdmbrl.runs.lifecycle import publish
from pdmbrl.stages.shared.networks import NETWORK_MECHANISMS
from pdmbrl.stages.shared.released import ReleasedWorld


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
    parts, reward, recipe = released.release, inputs.reward, None
    guarantee = reward.joined_with(released) if reward else released.guarantee
    settings = released.settings | settings | {"learned_reward": reward is not None, "policy": None}
    basis = _Basis(_clone(parts) if parts.simulator.dynamics is None else None)
    if stage:
        world = parts.simulator.with_functions(own.reward_fn, own.termination_fn)
        world = replace(world.with_formula(settings.get("reward_formula")), products=stage.compute.dtype)
        parts = replace(parts, simulator=world).to(stage.compute.device)
        is_explored = bool((settings.get("pretraining") or {}).get("explorations"))
        has_new_formula = settings.get("reward_formula") != released.settings.get("reward_formula")
        recipe = stage.recipe(parts, bool(reward or own.reward_fn or has_new_formula), is_explored)
        basis = _Basis(settings={"policy": asdict(recipe)}) if recipe else _without_learning(parts)
        guarantee = own.stated_in(guarantee, POLICY_PARTS)
        if names := own.names(POLICY_PARTS):
            settings["own_parts"] = settings.get("own_parts", {}) | names
    settings |= {"falls_back_to_prior": basis.falls_back, **basis.settings}
    if parts.behaviour.is_mixed:
        settings |= {"clones_one_behaviour": True}
    stated = statement(guarantee, *_findings(parts, basis, settings))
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
            parts, recipe, reward.model if reward else None, records, Journal(folder, "policy")
        )
    _publish_curves(folder)
    if policy is not None:
        folder.publish_tensors(POLICY_FILE, policy.state_dict(), policy.description())
    return guarantee, stated


def _clone(parts: Release) -> Policy:
    return Policy(parts.simulator.observations, parts.simulator.actions, None, parts.behaviour.clone)


def _without_learning(parts: Release) -> _Basis:
    """Where the model cannot help: the clone, with what the logs themselves show to improve on it."""
    improved = stored_improvement(parts)
    return _Basis(improved) if improved else _Basis(_clone(parts), falls_back=True)


def _findings(parts: Release, basis: _Basis, settings: dict[str, Any]) -> list[str]:
    findings = model_findings(parts, basis.falls_back) if "model_error" in parts.findings else []
    if parts.behaviour.is_mixed:
        findings.append(mixture_finding())
    findings += basis.findings
    if parts.simulator.spaces.columns:
        findings.append(columns_finding(parts.simulator.schema, settings.get("reward_formula")))
    return findings


def _publish_curves(folder: RunFolder) -> None:
    history: History = {}
    for name in ("policy", *NETWORK_MECHANISMS):
        history |= Journal(folder, name).history()
    folder.publish_bytes("learning_curve.png", learning_curve_png(history))
