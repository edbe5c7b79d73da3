"""What a release says of how it was made: in its world model's file, and in config.json."""

from dataclasses import asdict, replace
from typing import Any

from pdmbrl.config.recipe import NetworkRecipe
from pdmbrl.config.train import TrainConfig
from pdmbrl.methods import method_named
from pdmbrl.methods.plan import Plan
from pdmbrl.models.parts import Part
from pdmbrl.pipeline.own_parts import WORLD_PARTS, OwnParts
from pdmbrl.pipeline.public_inputs import public_names
from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.stages.stage import Parts

# The fields that hold a network's values, with the stage of each.
_NETWORKS = {"model": "dynamics", "prior": "behaviour", "start": "start", "termination": "ending"}


def world_settings(
    config: TrainConfig, own: OwnParts, plan: Plan, parts: Parts, guarantee: Guarantee
) -> dict[str, Any]:
    """They hold nothing of the policy, so that no `policy.*` key changes a world model's file."""
    spaces, values, method = parts.spaces, plan.values(), method_named(config.method)
    stages = {stage.part_name: vars(stage) for stage in plan.stages}
    dynamics, error = (parts.done.get(name, Part()).values for name in ("dynamics", "model_error"))
    privacy = {key: value for key, value in vars(config.privacy).items() if key != "units"}
    optional = {
        "env_settings": spaces.env_settings,
        "reference_returns": spaces.reference_returns,
        "task_size": config.task_size != "auto" and "task_size" in method.takes and config.task_size,
        "own_parts": own.names(WORLD_PARTS),
        "reward_formula": parts.given.formula,
        "public": "public.updates" in values and public_names(config.public),
        "held_out_error": dynamics.get("held_out_error"),
        "explored": dynamics.get("is_explored"),
        "model_error": error,
    }
    return {
        "method": config.method,
        "env": spaces.env_id,
        # A method without noise, or with a given noise multiplier, ignores the setting.
        "privacy": privacy | {"epsilon": guarantee.epsilon, "delta": guarantee.delta},
        "schema": spaces.schema.to_json(),
        "horizon": values["lengths.horizon"],
        "statistics_share": values["scales.share"],
        "whitening_share": values.get("whitening.share", 0.0),
        **{field: _network(stages.get(stage, {})) for field, stage in _NETWORKS.items()},
        **{key: value for key, value in optional.items() if value},
        "plan": replace(plan, policy=None).explained(),
    }


def policy_settings(plan: Plan, world: dict[str, Any]) -> dict[str, Any]:
    """Those that a `plan` for a policy adds to the settings of its `world` model."""
    stated = world.get("plan")
    return {
        "policy": plan.policy and asdict(plan.policy) | {"reward_limit": None},
        "plan": (stated if isinstance(stated, dict) else {}) | replace(plan, stages=()).explained(),
    }


def _network(stage: dict[str, Any]) -> dict[str, Any] | None:
    recipe = stage.get("network") or stage.get("ensemble")
    if isinstance(recipe, NetworkRecipe):
        settled = {"members": recipe.trained_members, "optimiser": recipe.server_optimiser}
        return asdict(recipe) | settled | {"learning_rate": recipe.rate}
    return asdict(recipe) if recipe else None
