"""Models from their descriptions, ready for their tensors. Each raises ValueError if its parts do not fit.

`weights.check_tensors` first runs these on the meta device, where nothing is allocated.
"""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from pdmbrl.models.actions import action_coder
from pdmbrl.models.descriptions import (
    CellsDescription,
    ModuleDescription,
    NetworkDescription,
    PolicyDescription,
    SequentialDescription,
    WorldDescription,
)
from pdmbrl.models.dynamics import Dynamics
from pdmbrl.models.effects import Advice, Cells, Effects
from pdmbrl.models.encoder import Encoder
from pdmbrl.models.episodes import COMPONENTS, EndingModel, StartModel, TerminationModel
from pdmbrl.models.policy import Policy
from pdmbrl.models.prior import BehaviourPrior
from pdmbrl.models.state_space import StateSpace
from pdmbrl.models.steadying import Steadying
from pdmbrl.models.world import Spaces, WorldModel
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.nets.modules import EnsembleModule
from pdmbrl.nets.sequential import SequentialNetwork
from pdmbrl.tasks.schema import Schema


def blank_world(description: WorldDescription) -> WorldModel:
    """A user's own dynamics get a stand-in, which has their tensors and cannot run."""
    stated: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value for key, value in description.spaces
    }
    spaces = Spaces(**stated)
    schema, observations = spaces.schema, spaces.observation_dim
    # Each part, with its network's inputs and outputs.
    kinds: dict[str, tuple[Callable[[EnsembleMLP], nn.Module], tuple[int, int]]] = {
        "dynamics": (Dynamics, spaces.dynamics_sizes),
        "prior": (
            lambda net: BehaviourPrior(net, schema.group_sizes),
            (schema.state_width, schema.choice_dim),
        ),
        "start": (StartModel, (1, COMPONENTS * (1 + 2 * observations))),
        "termination": (TerminationModel, (observations, 1)),
        "ending": (EndingModel, (schema.state_width + schema.action_width, 2)),
        "steadying": (Steadying, (schema.state_width, 2 * schema.choice_dim)),
    }
    parts = {name: kinds[name][0](_network(net, *kinds[name][1])) for name, net in description.parts.items()}
    world = WorldModel(spaces, description.horizon)
    for name, part in parts.items():
        setattr(world, name, part)
    if description.own_dynamics:
        world.dynamics = Dynamics(_stand_in(description.own_dynamics, spaces))
    world.effects.extend(
        Effects(_cells(cells, schema), sum(schema.group_sizes)) for cells in description.effects
    )
    world.chance_mixing = torch.zeros(observations, observations) if description.mixes_chance else None
    world.state_space = StateSpace(observations) if description.state_space else None
    world.action_power, world.error = description.action_power, description.error
    world.needs_termination_fn, world.samples = description.needs_termination_fn, description.samples
    world.is_selective, world.lent_rounds = description.is_selective, description.lent_rounds
    world.is_explored = description.is_explored
    return world


def blank_policy(description: PolicyDescription, schema: Schema) -> Policy:
    coder = action_coder(np.zeros(len(schema.actions)), np.ones(len(schema.actions)), schema)
    actor = _actor(description.actor, schema) if description.actor else None
    prior = advice = None
    if network := description.prior:
        prior = BehaviourPrior(_network(network, schema.state_width, schema.choice_dim), schema.group_sizes)
    if cells := description.advice:
        advice = Advice(_cells(cells, schema), torch.zeros(cells.count, sum(schema.group_sizes)))
    return Policy(
        Encoder(schema, coder), coder, actor, prior, description.reach, description.exploration, advice
    )


def _network(stated: NetworkDescription, inputs: int, outputs: int) -> EnsembleMLP:
    if (stated.sizes[0], stated.sizes[-1]) != (inputs, outputs):
        raise ValueError(
            f"a network maps {stated.sizes[0]} values to {stated.sizes[-1]}, and not {inputs} to {outputs}"
        )
    return EnsembleMLP(stated.members, stated.sizes, stated.activation)


def _actor(
    stated: NetworkDescription | SequentialDescription, schema: Schema
) -> EnsembleMLP | SequentialNetwork:
    if isinstance(stated, NetworkDescription):
        return _network(stated, schema.state_width, 2 * schema.choice_dim)
    actor = stated.build().requires_grad_(False)
    outputs = actor(torch.zeros(2, schema.state_width)).shape[-1]
    if outputs not in (schema.choice_dim, 2 * schema.choice_dim):
        raise ValueError(f"the actor has {outputs} outputs")
    return actor


def _cells(stated: CellsDescription, schema: Schema) -> Cells:
    if not schema.action_groups:
        raise ValueError("it has cells, but no discrete action")
    if stated.column is None:
        return Cells(torch.zeros(stated.count, schema.state_width))
    column = schema.categories.get(stated.column)
    if column is None or stated.count != len(column.codes) + 1:
        raise ValueError("its cells are not the values of a category")
    return Cells(torch.zeros(stated.count, column.width), stated.column)


def _stand_in(stated: ModuleDescription, spaces: Spaces) -> EnsembleModule:
    network = cast(EnsembleModule, nn.Module())
    network.sizes = spaces.dynamics_sizes
    for name, shapes in (("weights", stated.parameters), ("constants", stated.constants)):
        network.register_buffer(name, torch.zeros(stated.members * sum(map(math.prod, shapes.values()))))
    return network
