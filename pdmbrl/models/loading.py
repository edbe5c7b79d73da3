"""Opening the models in a release, which may be damaged or a stranger's."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import nn

from pdmbrl.common.compute import exact_float32
from pdmbrl.common.destinations import PRIVACY_FILE
from pdmbrl.common.errors import UserError, blamed_on
from pdmbrl.common.state import section
from pdmbrl.models.descriptions import (
    ModuleDescription,
    PolicyDescription,
    RewardDescription,
    TrainingSettings,
    WorldDescription,
    check_columns,
)
from pdmbrl.models.dynamics import Dynamics
from pdmbrl.models.named_env import trusted_env, without_module
from pdmbrl.models.policy import POLICY_FILE, Policy
from pdmbrl.models.rebuilding import blank_policy, blank_world
from pdmbrl.models.reward import REWARD_FILE, RewardModel, RewardShape
from pdmbrl.models.stated_privacy import StatedGuarantee
from pdmbrl.models.steadying import LARGEST_REACH
from pdmbrl.models.weights import check_not_zeroed, check_tensors
from pdmbrl.models.world import WORLD_MODEL_FILE, Spaces, WorldModel
from pdmbrl.nets.module_checks import build_ensemble
from pdmbrl.nets.modules import EnsembleModule, ModuleFactory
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
    tensors: Tensors
    meta: Meta
    description: WorldDescription

    @classmethod
    def decode(cls, content: bytes) -> "StoredWorld":
        """Raises ValueError for a damaged file."""
        tensors, meta = decode(content)
        description = WorldDescription.model_validate(meta)
        # Columns are named one by one, even on the meta device, so their number is checked first.
        _check_spaces(tensors, description)
        check_tensors(tensors, lambda: blank_world(description))
        if not 0 <= tensors.get("steadying.reach", torch.zeros(())) <= LARGEST_REACH:
            raise ValueError(f"its steadying's reach is not between 0 and {LARGEST_REACH}")
        return cls(content, tensors, meta, description)

    def build(self, dynamics: ModuleFactory | None) -> WorldModel:
        """`dynamics` is needed if the ensemble is a user's own network, and refused otherwise."""
        description = self.description
        world = blank_world(description)
        if description.own_dynamics or dynamics is not None:
            network = _own_network(description.own_dynamics, dynamics, world.spaces, self.tensors)
            world.dynamics = Dynamics(network)
        if world.dynamics is not None:
            world.dynamics.draws = description.draws
        world.load_state_dict(self.tensors)
        world.use_formula(description.settings.reward_formula)
        return world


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
        check_tensors(tensors, lambda: blank_policy(description, schema))
    policy = blank_policy(description, schema)
    policy.load_state_dict(tensors)
    _check_unchecksummed(folder, POLICY_FILE, policy)
    return policy.eval()


def open_simulator(
    run: str | Path,
    env: str | None = None,
    dynamics: ModuleFactory | None = None,
    reward_fn: StepFunction | None = None,
    termination_fn: StepFunction | None = None,
) -> WorldModel:
    """A release's world model, ready to step. The arguments are those of `pdmbrl.load_world_model`."""
    folder = RunFolder.open(run)
    world = open_world(folder, env, dynamics)[1]
    if world.dynamics is None:
        raise UserError(
            f"{folder.path} is a cloning run, which learns no dynamics. Train with method=private."
        )
    check_same_env(folder.path, world, env)
    if folder.has(SETTINGS_FILE):  # A run that reuses a model may have a formula of its own.
        world.use_formula(read_training_settings(folder).reward_formula)
    world.use_functions(checked("reward_fn", reward_fn), checked("termination_fn", termination_fn))
    return world


@exact_float32()
def open_world(
    folder: RunFolder, env: str | None, dynamics: ModuleFactory | None = None
) -> tuple[StoredWorld, WorldModel]:
    """A release's world model, with an environment that is safe to make. `env` is what the user named."""
    folder.require(WORLD_MODEL_FILE)
    _check_release(folder)
    stored = read_world(folder)
    world = stored.build(dynamics)
    _check_unchecksummed(folder, WORLD_MODEL_FILE, world)
    world.spaces = replace(world.spaces, env_id=trusted_env(folder, world.env_id, env))
    task = world.spaces.task() if world.dynamics else None
    if task and (task.observation_dim, task.action_dim) != (world.observation_dim, world.spaces.action_dim):
        raise UserError(
            f"The world model in {folder.path} does not have the observations and actions of "
            f"{world.env_id}. Install the version of it that the run used, or get a new copy of the run."
        )
    return stored, world


def check_same_env(run: str | Path, world: WorldModel, env: str | None) -> None:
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


def _own_network(
    stated: ModuleDescription | None, factory: ModuleFactory | None, spaces: Spaces, tensors: Tensors
) -> EnsembleModule:
    if stated is None:
        raise UserError("This world model has pdmbrl's own dense networks. Leave out dynamics.")
    if factory is None:
        raise UserError(
            "This world model is a network of its maker's own, and a release holds no code. From Python, "
            "pass the function that `train` was given as dynamics=..."
        )
    network = build_ensemble(factory, stated.members, *spaces.dynamics_sizes, seed=0)
    with blamed_on("The dynamics module"):
        shapes = network.description()
        if all(
            list(shapes[key].items()) == list(getattr(stated, key).items())
            for key in ("parameters", "constants")
        ):
            network.load_state_dict(section("dynamics.network", tensors))
            found = torch.tensor(network.description()["outputs"])
            if torch.allclose(found, torch.tensor(stated.outputs), rtol=1e-3, atol=1e-3):
                return network
    raise UserError(
        "dynamics makes another network than the one in this world model: its parameters or its outputs "
        "differ. Pass the function that `train` was given."
    )
