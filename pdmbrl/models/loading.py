"""Opening the models in a release, which may be damaged or a stranger's."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from pdmbrl.common.errors import UserError
from pdmbrl.models.descriptions import (
    NetworkDescription,
    PolicyDescription,
    RewardDescription,
    TrainingSettings,
    WorldDescription,
)
from pdmbrl.models.named_env import trusted_env, without_module
from pdmbrl.models.policy import POLICY_FILE, Policy
from pdmbrl.models.prior import BehaviourPrior
from pdmbrl.models.reward import REWARD_FILE, RewardModel
from pdmbrl.models.scalers import ActionBox, Scaler
from pdmbrl.models.stated_privacy import PRIVACY_FILE, StatedGuarantee
from pdmbrl.models.weights import check_not_zeroed, check_tensors
from pdmbrl.models.world import PARTS, WORLD_MODEL_FILE, Spaces, WorldModel
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.stored import explained_damage, plain
from pdmbrl.runs.tensors import Meta, Tensors, decode
from pdmbrl.tasks.task import load_task

STATEMENT_FILE = "statement.txt"
SETTINGS_FILE = "config.json"


@dataclass(frozen=True)
class StoredWorld:
    """A world model's file, checked against its own description."""

    content: bytes
    tensors: Tensors
    meta: Meta
    description: WorldDescription

    @classmethod
    def decode(cls, content: bytes) -> "StoredWorld":
        """Raises ValueError for a damaged file."""
        tensors, meta = decode(content)
        description = WorldDescription.model_validate(meta)
        check_tensors(tensors, description.tensor_shapes())
        _check_action_bounds(tensors, description)
        return cls(content, tensors, meta, description)


def rebuild_world(tensors: Tensors, description: Meta) -> WorldModel:
    """From a checkpoint, or from a `StoredWorld`. Nothing is checked here."""
    bounds: dict[str, Any] = {key: tuple(description["spaces"][key]) for key in ("action_low", "action_high")}
    world = WorldModel(Spaces(**(description["spaces"] | bounds)), description["horizon"])
    for name, shape in description["parts"].items():
        setattr(world, name, PARTS[name](EnsembleMLP(**shape)))
    world.load_state_dict(tensors)
    world.action_power = description["action_power"]
    return world


def load_policy(run: str | Path) -> Policy:
    """The policy that a training run released.

    Args:
        run: the run's folder, or a copy of its release/ folder. It may be a stranger's.

    Raises:
        UserError: if the release has no policy, or is damaged.
    """
    folder = RunFolder.open(run)
    tensors, meta = folder.read_tensors(POLICY_FILE)
    _check_release(folder)
    world = _read_world(folder).description if folder.has(WORLD_MODEL_FILE) else None
    with explained_damage(folder.release / POLICY_FILE):
        description = PolicyDescription.model_validate(meta)
        observations, actions = (
            tensors.get(name, torch.zeros(0)).numel() for name in ("observations.centre", "actions.low")
        )
        check_tensors(tensors, description.tensor_shapes(observations, actions))
        if world is not None:
            _check_action_bounds(tensors, world)
            if observations != world.spaces.observation_dim:
                raise ValueError("its observations are not those of the world model beside it")
    policy = Policy(
        Scaler.identity(observations),
        ActionBox(tensors["actions.low"].numpy(), tensors["actions.high"].numpy()),
        _network(description.actor) if description.actor else None,
        BehaviourPrior(_network(description.prior)) if description.prior else None,
        description.reach,
    )
    policy.load_state_dict(tensors)
    _check_unchecksummed(folder, POLICY_FILE, policy)
    return policy.eval()


def load_world_model(run: str | Path, env: str | None = None) -> WorldModel:
    """The world model that a training run released.

    Args:
        run: the run's folder, or a copy of its release/ folder. It may be a stranger's.
        env: `module:Id`, to allow that import where a stranger's release needs it.

    Raises:
        UserError: if the release has no dynamics, is damaged, or names a module that you have not.
    """
    return open_dynamics(RunFolder.open(run), env)[1]


def open_dynamics(folder: RunFolder, env: str | None) -> tuple[StoredWorld, WorldModel]:
    """As `open_world`, for a caller that simulates: there must be dynamics, and `env` must be the model's."""
    stored, world = open_world(folder, env)
    if world.dynamics is None:
        raise UserError(
            f"{folder.path} is a cloning run, which learns no dynamics. Train with method=private."
        )
    check_same_env(folder.path, world, env)
    return stored, world


def open_world(folder: RunFolder, env: str | None) -> tuple[StoredWorld, WorldModel]:
    """A release's world model, with an environment that is safe to make. `env` is what the user named."""
    folder.require(WORLD_MODEL_FILE)
    _check_release(folder)
    stored = _read_world(folder)
    world = rebuild_world(stored.tensors, stored.meta)
    _check_unchecksummed(folder, WORLD_MODEL_FILE, world)
    world.spaces = replace(world.spaces, env_id=trusted_env(folder, world.env_id, env))
    if world.env_id is not None and world.dynamics is not None:
        task = load_task(world.env_id)
        if (task.observation_dim, task.action_dim) != (world.observation_dim, world.spaces.action_dim):
            raise UserError(
                f"The world model in {folder.path} does not have the observations and actions of "
                f"{world.env_id}. Install the version of it that the run used, or get a new copy of the run."
            )
    return stored, world


def check_same_env(run: str | Path, world: WorldModel, env: str | None) -> None:
    trained_in = world.env_id or "none"
    if env is not None and without_module(env).lower() != without_module(trained_in).lower():
        raise UserError(f"{run} was trained with env={trained_in}. Leave out env.")


def load_reward_model(run: str | Path) -> RewardModel:
    """The reward that a `pdmbrl reward` run released.

    Args:
        run: the run's folder, or a copy of its release/ folder. It may be a stranger's.

    Raises:
        UserError: if the release has no reward, or is damaged.
    """
    folder = RunFolder.open(run)
    if not folder.has(REWARD_FILE):
        raise UserError(f"{run} has released no reward. Give the `out` folder of a finished `pdmbrl reward`.")
    _check_release(folder)
    tensors, meta = folder.read_tensors(REWARD_FILE)
    with explained_damage(folder.release / REWARD_FILE):
        check_tensors(tensors, RewardDescription.model_validate(meta).tensor_shapes())
    model = RewardModel.from_stored(tensors, meta)
    _check_unchecksummed(folder, REWARD_FILE, model)
    return model


def read_guarantee(folder: RunFolder) -> StatedGuarantee:
    with explained_damage(folder.release / PRIVACY_FILE):
        return StatedGuarantee.model_validate(folder.read_json(PRIVACY_FILE))


def read_training_settings(folder: RunFolder) -> TrainingSettings:
    with explained_damage(folder.release / SETTINGS_FILE):
        return TrainingSettings.model_validate(folder.read_json(SETTINGS_FILE))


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


def _check_release(folder: RunFolder) -> None:
    """No model is taken from a release whose other files are damaged, or that states no guarantee."""
    folder.verify()
    read_guarantee(folder)
    if folder.has(STATEMENT_FILE):
        with explained_damage(folder.release / STATEMENT_FILE):
            plain(folder.read_bytes(STATEMENT_FILE).decode().replace("\r\n", "\n"))


def _read_world(folder: RunFolder) -> StoredWorld:
    with explained_damage(folder.release / WORLD_MODEL_FILE):
        stored = StoredWorld.decode(folder.read_bytes(WORLD_MODEL_FILE))
    with explained_damage(folder.release / PRIVACY_FILE):
        read_guarantee(folder).check_covers(stored.description.guarantee)
    return stored


def _check_action_bounds(tensors: Tensors, world: WorldDescription) -> None:
    for name, stated in (
        ("actions.low", world.spaces.action_low),
        ("actions.high", world.spaces.action_high),
    ):
        if not torch.equal(tensors[name], torch.tensor(stated, dtype=torch.float32)):
            raise ValueError(f"{name} is not the bound that the world model states")


def _check_unchecksummed(folder: RunFolder, name: str, model: nn.Module) -> None:
    if not folder.has_checksums():
        with explained_damage(folder.release / name):
            check_not_zeroed(model)


def _network(description: NetworkDescription) -> EnsembleMLP:
    return EnsembleMLP(description.members, description.sizes, description.activation)
