"""Opening the models in a release."""

from pathlib import Path
from typing import Any

from torch import Tensor

from pdmbrl.common.errors import UserError
from pdmbrl.models.policy import POLICY_FILE, Policy
from pdmbrl.models.prior import BehaviourPrior
from pdmbrl.models.reward import REWARD_FILE, RewardModel
from pdmbrl.models.scalers import ActionBox, Scaler
from pdmbrl.models.world import PARTS, WORLD_MODEL_FILE, Spaces, WorldModel
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.runs.folder import RunFolder


def load_policy(run: str | Path) -> Policy:
    """The policy that the run at `run` released."""
    tensors, description = RunFolder.open(run).read_tensors(POLICY_FILE)
    policy = Policy(
        Scaler.identity(len(tensors["observations.centre"])),
        ActionBox(tensors["actions.low"].numpy(), tensors["actions.high"].numpy()),
        EnsembleMLP(**description["actor"]) if description["actor"] else None,
        BehaviourPrior(EnsembleMLP(**description["prior"])) if description["prior"] else None,
        description["reach"],
    )
    policy.load_state_dict(tensors)
    return policy.eval()


def rebuild_world(tensors: dict[str, Tensor], description: dict[str, Any]) -> WorldModel:
    bounds: dict[str, Any] = {key: tuple(description["spaces"][key]) for key in ("action_low", "action_high")}
    world = WorldModel(Spaces(**(description["spaces"] | bounds)), description["horizon"])
    for name, shape in description["parts"].items():
        setattr(world, name, PARTS[name](EnsembleMLP(**shape)))
    world.load_state_dict(tensors)
    world.action_power = description["action_power"]
    return world


def load_world_model(run: str | Path) -> WorldModel:
    """The world model that the run at `run` released."""
    world = rebuild_world(*RunFolder.open(run).read_tensors(WORLD_MODEL_FILE))
    if world.dynamics is None:
        raise UserError(f"{run} is a cloning run, which learns no dynamics. Train with method=private.")
    return world


def load_reward_model(run: str | Path) -> RewardModel:
    """The reward that a `pdmbrl reward` run released. `run` may also be a bare release/ folder."""
    folder = RunFolder.open(run)
    if not folder.has(REWARD_FILE):
        raise UserError(f"{run} has released no reward. Give the `out` folder of a finished `pdmbrl reward`.")
    return RewardModel.from_stored(*folder.read_tensors(REWARD_FILE))


def provenance_problem(reward_run_path: str | Path, world_model_digest: str) -> str | None:
    """Why the reward's segments void the trajectory guarantee of a policy, or None if they do not.

    `world_model_digest` is the SHA-256 of the world_model.safetensors that the policy is trained in.
    """
    provenance = load_reward_model(reward_run_path).shape.provenance
    if provenance["source"] == "public":
        return None
    if provenance["source"] != "queries":
        return (
            "the reward's segments neither come from `queries` nor are declared public "
            "(segments_public=true), and one private trajectory may appear in many comparisons"
        )
    if provenance["world_model"] == world_model_digest:
        return None
    # Even a private model of the same trajectories is a second release, which this epsilon does not count.
    return (
        "the reward's segments were drawn from another world model than this policy's, and what that model "
        "reveals is not counted here; train with from= the run that `queries` used"
    )
