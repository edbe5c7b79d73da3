"""Models from what a release holds. Each raises ValueError if that does not fit together."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import nn

from pdmbrl.common.errors import UserError, blamed_on
from pdmbrl.common.state import section
from pdmbrl.models.actions import action_coder
from pdmbrl.models.costs import Costs
from pdmbrl.models.descriptions import (
    ModuleDescription,
    NetworkDescription,
    PartsDescription,
    PolicyDescription,
    SequentialDescription,
)
from pdmbrl.models.dynamics import Dynamics
from pdmbrl.models.encoder import Encoder
from pdmbrl.models.episodes import COMPONENTS, EndingModel, StartModel
from pdmbrl.models.improvement import check_advantages
from pdmbrl.models.parts import Part, flattened
from pdmbrl.models.policy import Policy
from pdmbrl.models.prior import BehaviourPrior
from pdmbrl.models.release import BehaviourPolicy, Findings, Release
from pdmbrl.models.restraint import Restraint
from pdmbrl.models.state_space import StateSpace
from pdmbrl.models.tensor_checks import check_tensors, check_values
from pdmbrl.models.world import Simulator, Spaces
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.nets.module_checks import build_ensemble
from pdmbrl.nets.modules import EnsembleModule, ModuleFactory
from pdmbrl.nets.sequential import SequentialNetwork
from pdmbrl.tasks.schema import Schema

Module = TypeVar("Module", bound=nn.Module)

# The parts that make the simulator and the behaviour policy. All others are findings.
_MODEL_PARTS = (
    *("state_space", "lengths", "scales", "category_codes", "whitening", "start", "ending", "behaviour"),
    *("dynamics", "error_correlation", "episode_totals"),
)


def assembled(spaces: Spaces, parts: Mapping[str, Part]) -> Release:
    """Of the parts that there are so far. A user's own dynamics get a stand-in, which cannot run."""
    tensors, values = flattened(parts)
    check_values(tensors)
    stated, schema, size = PartsDescription.model_validate(values), spaces.schema, spaces.observation_dim

    def module(name: str, build: Callable[[EnsembleMLP], Module], *sizes: int) -> Module | None:
        network = getattr(stated, name).network
        if network is None and section(name, tensors):
            raise ValueError(f"the tensors of {name} are not described")
        return network and loaded(parts[name], lambda: build(blank_network(network, *sizes)))

    if own := stated.dynamics.own_network:
        dynamics: Dynamics | None = loaded(parts["dynamics"], lambda: Dynamics(_stand_in(own, spaces)))
    else:
        dynamics = module("dynamics", Dynamics, *spaces.dynamics_sizes)
    if dynamics:
        dynamics.draws = stated.dynamics.draws
    ending = module("ending", EndingModel, schema.state_width + schema.action_width, 2)
    if ending and (totals := parts.get("episode_totals")) and totals.tensors:
        ending.offsets = totals.tensor("offsets", 2)
    correlation, space = parts.get("error_correlation"), parts.get("state_space")
    simulator = replace(
        _scaled(Simulator.unfitted(spaces, stated.lengths.horizon), parts),
        dynamics=dynamics,
        start=module("start", StartModel, 1, COMPONENTS * (1 + 2 * size)),
        ending=ending,
        state_space=loaded(space, lambda: StateSpace(size)) if space else None,
        samples=stated.dynamics.samples,
        chance_mixing=correlation.tensor("mixing", size, size)
        if correlation and correlation.tensors
        else None,
    )
    cloning = partial(BehaviourPrior, groups=schema.group_sizes)
    behaviour = BehaviourPolicy(
        simulator.observations,
        simulator.actions,
        module("behaviour", cloning, schema.state_width, schema.choice_dim),
        stated.whitening.action_power,
        stated.behaviour.is_mixed,
    )
    if (advantages := parts.get("advantages")) and advantages.tensors:
        check_advantages(schema, advantages)
    if costs := parts.get("costs"):
        Costs.of(schema, costs)
    return Release(simulator, behaviour, Findings({k: v for k, v in parts.items() if k not in _MODEL_PARTS}))


def _scaled(simulator: Simulator, parts: Mapping[str, Part]) -> Simulator:
    """A new `simulator`, with its scalers and its categories' codes filled in."""
    encoder, targets, categories = simulator.observations, simulator.targets, simulator.categories
    scalers = {"observations": encoder, "targets": targets}
    places = {"scales": {f"{k}.{n}": getattr(v, n) for k, v in scalers.items() for n in ("centre", "scale")}}
    if categories:
        places["category_codes"] = {"codes": encoder.codes, **categories.state_dict()}
    for name in places.keys() & parts.keys():
        for key, tensor in places[name].items():
            tensor.copy_(parts[name].tensor(key, *tensor.shape))
    return simulator


def loaded(part: Part, build: Callable[[], Module]) -> Module:
    """What `build` makes, with the part's tensors. Nothing is allocated unless they are really there."""
    check_tensors(part.tensors, build)
    module = build()
    module.load_state_dict(part.tensors)
    return module


def network_part(module: nn.Module, **values: Any) -> Part:
    """The inverse of `loaded`, for a module around one `network`."""
    network: Any = module.network
    kind = "own_network" if isinstance(network, EnsembleModule) else "network"
    return Part(module.state_dict(), {kind: network.description(), **values})


def with_own_dynamics(
    release: Release, stated: ModuleDescription | None, factory: ModuleFactory | None
) -> Release:
    """The `factory` is needed if a user's own network is `stated`, and refused otherwise."""
    if stated is None and factory is None:
        return release
    if stated is None:
        raise UserError("This world model has pdmbrl's own dense networks. Leave out dynamics.")
    if factory is None:
        raise UserError(
            "This world model is a network of its maker's own, and a release holds no code. From Python, "
            "pass the function that `train` was given as dynamics=..."
        )
    stand_in = release.simulator.dynamics
    assert stand_in is not None
    network = build_ensemble(factory, stated.members, *release.simulator.spaces.dynamics_sizes, seed=0)
    with blamed_on("The dynamics module"):
        shapes, dynamics = network.description(), Dynamics(network)
        if all(
            list(shapes[key].items()) == list(getattr(stated, key).items())
            for key in ("parameters", "constants")
        ):
            dynamics.load_state_dict(stand_in.state_dict())
            found = torch.tensor(network.description()["outputs"])
            if torch.allclose(found, torch.tensor(stated.outputs), rtol=1e-3, atol=1e-3):
                return release.simulating(dynamics=dynamics)
    raise UserError(
        "dynamics makes another network than the one in this world model: its parameters or its outputs "
        "differ. Pass the function that `train` was given."
    )


def blank_policy(
    description: PolicyDescription, schema: Schema, advice: Callable[[Mapping[str, Any], Schema], nn.Module]
) -> Policy:
    """Ready for its tensors. `advice` makes that of a policy which states any."""
    coder = action_coder(np.zeros(len(schema.actions)), np.ones(len(schema.actions)), schema)
    actor = _actor(description.actor, schema) if description.actor else None
    prior = None
    if network := description.prior:
        prior = BehaviourPrior(
            blank_network(network, schema.state_width, schema.choice_dim), schema.group_sizes
        )
    advised = None if description.advice is None else advice(description.advice, schema)
    encoder, reach, exploration = Encoder(schema, coder), description.reach, description.exploration
    policy = Policy(encoder, coder, actor, prior, reach, exploration, advised, description.rules)
    restraint = Restraint(schema) if description.is_restrained else None
    return policy.keeping(description.allowed).restrained(restraint)


def blank_network(stated: NetworkDescription, inputs: int, outputs: int) -> EnsembleMLP:
    if (stated.sizes[0], stated.sizes[-1]) != (inputs, outputs):
        raise ValueError(
            f"a network maps {stated.sizes[0]} values to {stated.sizes[-1]}, and not {inputs} to {outputs}"
        )
    return EnsembleMLP(stated.members, stated.sizes, stated.activation)


def _actor(
    stated: NetworkDescription | SequentialDescription, schema: Schema
) -> EnsembleMLP | SequentialNetwork:
    if isinstance(stated, NetworkDescription):
        return blank_network(stated, schema.state_width, 2 * schema.choice_dim)
    actor = stated.build().requires_grad_(False)
    outputs = actor(torch.zeros(2, schema.state_width)).shape[-1]
    if outputs not in (schema.choice_dim, 2 * schema.choice_dim):
        raise ValueError(f"the actor has {outputs} outputs")
    return actor


def _stand_in(stated: ModuleDescription, spaces: Spaces) -> EnsembleModule:
    network = cast(EnsembleModule, nn.Module())
    network.sizes = spaces.dynamics_sizes
    for name, shapes in (("weights", stated.parameters), ("constants", stated.constants)):
        network.register_buffer(name, torch.zeros(stated.members * sum(map(math.prod, shapes.values()))))
    return network
