"""Opening the models in a release, which may be damaged or a stranger's."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from pdmbrl.common.compute import exact_float32
from pdmbrl.common.destinations import PRIVACY_FILE
from pdmbrl.common.errors import UserError, blamed_on
from pdmbrl.common.state import section
from pdmbrl.models.actions import action_coder
from pdmbrl.models.descriptions import (
    ModuleDescription,
    NetworkDescription,
    PolicyDescription,
    RewardDescription,
    SequentialDescription,
    TrainingSettings,
    WorldDescription,
)
from pdmbrl.models.dynamics import Dynamics
from pdmbrl.models.effects import Advice, Cells, Effects
from pdmbrl.models.encoder import Encoder
from pdmbrl.models.episodes import EndingModel, StartModel, TerminationModel
from pdmbrl.models.named_env import trusted_env, without_module
from pdmbrl.models.policy import POLICY_FILE, Policy
from pdmbrl.models.prior import BehaviourPrior
from pdmbrl.models.reward import REWARD_FILE, RewardModel
from pdmbrl.models.state_space import StateSpace
from pdmbrl.models.stated_privacy import StatedGuarantee
from pdmbrl.models.steadying import LARGEST_REACH, Steadying
from pdmbrl.models.weights import check_not_zeroed, check_tensors
from pdmbrl.models.world import WORLD_MODEL_FILE, Spaces, WorldModel
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.nets.module_checks import build_ensemble
from pdmbrl.nets.modules import EnsembleModule, ModuleFactory
from pdmbrl.nets.sequential import SequentialNetwork
from pdmbrl.runs.folder import RunFolder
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
        check_tensors(tensors, description.tensor_shapes())
        _check_action_bounds(tensors, description)
        if not 0 <= tensors.get("steadying.reach", torch.zeros(())) <= LARGEST_REACH:
            raise ValueError(f"its steadying's reach is not between 0 and {LARGEST_REACH}")
        return cls(content, tensors, meta, description)

    def build(self, dynamics: ModuleFactory | None) -> WorldModel:
        """`dynamics` is needed if the ensemble is a user's own network, and refused otherwise."""
        description = self.description
        stated: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in description.spaces
        }
        spaces = Spaces(**stated)
        world = WorldModel(spaces, description.horizon)
        parts: dict[str, Callable[[EnsembleMLP], nn.Module]] = {
            "dynamics": Dynamics,
            "prior": lambda network: BehaviourPrior(network, spaces.schema.group_sizes),
            "start": StartModel,
            "termination": TerminationModel,
            "ending": EndingModel,
            "steadying": Steadying,
        }
        for name, network in description.parts.items():
            setattr(world, name, parts[name](_network(network)))
        for number, cells in enumerate(description.effects):
            centres = torch.zeros_like(self.tensors[f"effects.{number}.cells.centres"])
            world.effects.append(Effects(Cells(centres, cells.column), sum(spaces.schema.group_sizes)))
        if description.own_dynamics or dynamics is not None:
            world.dynamics = Dynamics(_own_network(description.own_dynamics, dynamics, spaces, self.tensors))
        if world.dynamics is not None:
            world.dynamics.draws = description.draws
        world.chance_mixing = torch.eye(spaces.observation_dim) if description.mixes_chance else None
        if description.state_space:
            world.state_space = StateSpace(spaces.observation_dim)
        world.load_state_dict(self.tensors)
        world.action_power, world.error = description.action_power, description.error
        world.needs_termination_fn, world.samples = description.needs_termination_fn, description.samples
        world.is_selective, world.lent_rounds = description.is_selective, description.lent_rounds
        world.is_explored = description.is_explored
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
        observations, actions = (
            tensors.get(name, torch.zeros(0)).numel() for name in ("observations.centre", "actions.low")
        )
        check_tensors(tensors, description.tensor_shapes(observations, actions))
        if world is not None:
            _check_action_bounds(tensors, world)
            if observations != world.spaces.observation_dim:
                raise ValueError("its observations are not those of the world model beside it")
    schema, advice = description.columns or Schema.of_numbers(observations, actions), None
    coder = action_coder(tensors["actions.low"].numpy(), tensors["actions.high"].numpy(), schema)
    if cells := description.advice:
        advice = Advice(Cells(tensors["advice.cells.centres"], cells.column), tensors["advice.scores"])
    policy = Policy(
        Encoder(schema, coder),
        coder,
        _actor(description.actor) if description.actor else None,
        BehaviourPrior(_network(description.prior), schema.group_sizes) if description.prior else None,
        description.reach,
        description.exploration,
        advice,
    )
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


def read_world(folder: RunFolder) -> StoredWorld:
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


def _actor(description: NetworkDescription | SequentialDescription) -> EnsembleMLP | SequentialNetwork:
    if isinstance(description, SequentialDescription):
        return description.build().requires_grad_(False)
    return _network(description)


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
