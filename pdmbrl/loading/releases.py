"""Opening the models in a release, which may be damaged or a stranger's."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from pdmbrl.common.compute import exact_float32
from pdmbrl.common.destinations import PRIVACY_FILE
from pdmbrl.common.errors import UserError
from pdmbrl.migrations.advice import blank_advice
from pdmbrl.migrations.releases import todays_world, with_stored_termination
from pdmbrl.models.descriptions import (
    PolicyDescription,
    RewardDescription,
    TrainingSettings,
    WorldDescription,
    check_columns,
)
from pdmbrl.models.improvement import Improvement
from pdmbrl.models.named_env import trusted_env, without_module
from pdmbrl.models.parts import Part, unflattened
from pdmbrl.models.policy import POLICY_FILE, Policy
from pdmbrl.models.rebuilding import assembled, blank_policy, with_own_dynamics
from pdmbrl.models.release import Release
from pdmbrl.models.reward import REWARD_FILE, RewardModel, RewardShape
from pdmbrl.models.stated_privacy import StatedGuarantee
from pdmbrl.models.tensor_checks import check_not_zeroed, check_tensors
from pdmbrl.models.world import WORLD_MODEL_FILE, Simulator, Spaces
from pdmbrl.nets.modules import ModuleFactory
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.limits import MAX_DIMENSIONS
from pdmbrl.runs.stored import explained_damage, plain
from pdmbrl.runs.tensors import Meta, Tensors, decode
from pdmbrl.tasks.schema import Schema
from pdmbrl.tasks.step_functions import StepFunction, checked

STATEMENT_FILE = "statement.txt"
SETTINGS_FILE = "config.json"


@dataclass(frozen=True)
class StoredWorld:
    """A world model's file, checked against its own description."""

    content: bytes
    meta: Meta
    description: WorldDescription
    release: Release
    """With a stand-in for a user's own dynamics, and with no formula."""

    @classmethod
    def decode(cls, content: bytes) -> "StoredWorld":
        """Raises ValueError for a damaged file."""
        tensors, meta = todays_world(*decode(content))
        description = WorldDescription.model_validate(meta)
        parts, stated = unflattened(tensors, meta["parts"]), description.spaces
        # Columns are named one by one, so their number is checked first.
        parts.get("scales", Part()).tensor("observations.centre", stated.observation_dim)
        if stated.columns and stated.columns.categories and "category_codes" not in parts:
            raise ValueError("the codes of its categories are missing")
        fields: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in stated}
        release = with_stored_termination(assembled(Spaces(**fields), parts))
        release = release.simulating(needs_termination_fn=description.needs_termination_fn)
        return cls(content, meta, description, release)

    def build(self, dynamics: ModuleFactory | None) -> Release:
        """`dynamics` is needed if the ensemble is a user's own network, and refused otherwise."""
        release = with_own_dynamics(self.release, self.description.parts.dynamics.own_network, dynamics)
        simulator = release.simulator.with_formula(self.description.settings.reward_formula)
        return replace(release, simulator=simulator)


@exact_float32()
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
    world = read_world(folder).description if folder.has(WORLD_MODEL_FILE) else None
    with explained_damage(folder.release / POLICY_FILE):
        description = PolicyDescription.model_validate(meta)
        if world is not None:
            _check_spaces(tensors, world)
        observations, actions = (_size(tensors, name) for name in ("observations.centre", "actions.low"))
        check_columns(description.columns, observations, actions)
        schema = description.columns or Schema.of_numbers(observations, actions)
        check_tensors(tensors, lambda: blank_policy(description, schema, _blank_advice))
    policy = blank_policy(description, schema, _blank_advice)
    policy.load_state_dict(tensors)
    _check_unchecksummed(folder, POLICY_FILE, policy)
    return policy.eval()


def _blank_advice(stated: Mapping[str, Any], schema: Schema) -> nn.Module:
    return Improvement(schema) if stated == Improvement.DESCRIPTION else blank_advice(stated, schema)


def open_release(
    run: str | Path,
    env: str | None = None,
    dynamics: ModuleFactory | None = None,
    reward_fn: StepFunction | None = None,
    termination_fn: StepFunction | None = None,
) -> Release:
    """With a simulator that is ready to step. The arguments are those of `pdmbrl.load_world_model`."""
    folder = RunFolder.open(run)
    release = open_world(folder, env, dynamics)[1]
    world = release.simulator
    if world.dynamics is None:
        raise UserError(
            f"{folder.path} is a cloning run, which learns no dynamics. Train with method=private."
        )
    check_same_env(folder.path, world, env)
    if folder.has(SETTINGS_FILE):  # A run that reuses a model may have a formula of its own.
        world = world.with_formula(read_training_settings(folder).reward_formula)
    functions = checked("reward_fn", reward_fn), checked("termination_fn", termination_fn)
    return replace(release, simulator=world.with_functions(*functions))


@exact_float32()
def open_world(
    folder: RunFolder, env: str | None, dynamics: ModuleFactory | None = None
) -> tuple[StoredWorld, Release]:
    """A run's world model, with an environment that is safe to make. `env` is what the user named."""
    folder.require(WORLD_MODEL_FILE)
    _check_release(folder)
    stored = read_world(folder)
    release = stored.build(dynamics)
    world = release.simulator
    networks = {"dynamics": world.dynamics, "ending": world.ending, "behaviour": release.behaviour.clone}
    _check_unchecksummed(folder, WORLD_MODEL_FILE, nn.ModuleDict({k: v for k, v in networks.items() if v}))
    spaces = replace(world.spaces, env_id=trusted_env(folder, world.env_id, env))
    task = spaces.task() if world.dynamics else None
    if task and (task.observation_dim, task.action_dim) != (spaces.observation_dim, spaces.action_dim):
        raise UserError(
            f"The world model in {folder.path} does not have the observations and actions of "
            f"{spaces.env_id}. Install the version of it that the run used, or get a new copy of the run."
        )
    return stored, release.simulating(spaces=spaces)


def check_same_env(run: str | Path, world: Simulator, env: str | None) -> None:
    trained_in = world.env_id or "none"
    if env is not None and without_module(env).lower() != without_module(trained_in).lower():
        raise UserError(f"{run} was trained with env={trained_in}. Leave out env.")


@exact_float32()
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
        RewardDescription.model_validate(meta)
        check_tensors(tensors, lambda: RewardModel(RewardShape(**meta)))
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


def read_world(folder: RunFolder) -> StoredWorld:
    with explained_damage(folder.release / WORLD_MODEL_FILE):
        stored = StoredWorld.decode(folder.read_bytes(WORLD_MODEL_FILE))
    with explained_damage(folder.release / PRIVACY_FILE):
        read_guarantee(folder).check_covers(stored.description.guarantee)
    return stored


def _size(tensors: Tensors, name: str) -> int:
    if name not in tensors:
        raise ValueError(f"the tensor {name} is missing")
    if not 0 < (size := tensors[name].numel()) <= MAX_DIMENSIONS:
        raise ValueError(f"{name} holds {size:,} values, and not from 1 to {MAX_DIMENSIONS:,}")
    return size


def _check_spaces(tensors: Tensors, world: WorldDescription) -> None:
    if _size(tensors, "observations.centre") != world.spaces.observation_dim:
        raise ValueError("its observations are not those that the world model states")
    for name, stated in (
        ("actions.low", world.spaces.action_low),
        ("actions.high", world.spaces.action_high),
    ):
        bounds = torch.tensor(stated, dtype=torch.float32).tolist()
        if _size(tensors, name) != len(bounds) or tensors[name].tolist() != bounds:
            raise ValueError(f"{name} is not the bound that the world model states")


def _check_unchecksummed(folder: RunFolder, name: str, model: nn.Module) -> None:
    if not folder.has_checksums():
        with explained_damage(folder.release / name):
            check_not_zeroed(model)
