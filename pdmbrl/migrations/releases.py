"""World models of format 1, which held one module with optional networks and flags, as today's parts."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from pdmbrl.common.state import section
from pdmbrl.models.descriptions import NetworkDescription, SpacesDescription
from pdmbrl.models.encoder import Encoder
from pdmbrl.models.parts import Part, flattened
from pdmbrl.models.rebuilding import blank_network, loaded
from pdmbrl.models.release import Release
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.runs.stored import Stored
from pdmbrl.runs.tensors import Meta, Tensors

_Object = dict[str, Any]
_SCALES = ("observations.centre", "observations.scale", "targets.centre", "targets.scale")


class _FirstFormat(Stored):
    """What is only handed on is checked in today's form."""

    spaces: _Object
    horizon: int
    action_power: float
    parts: dict[Literal["dynamics", "prior", "start", "termination", "ending", "steadying"], _Object]
    own_dynamics: _Object | None = None
    state_space: bool = False
    needs_termination_fn: bool = False
    draws: int = 1
    error: _Object | None = None
    samples: bool = False
    mixes_chance: bool = False
    is_selective: bool = False
    is_explored: bool = False
    lent_rounds: int = 0
    effects: Annotated[list[_Object], Field(max_length=4)] = Field(default_factory=list)
    guarantee: _Object
    settings: _Object


def todays_world(tensors: Tensors, meta: Meta) -> tuple[Tensors, Meta]:
    """Raises ValueError for a file of format 1 that is damaged."""
    if "format_version" in meta:
        return tensors, meta
    old, rest = _FirstFormat.model_validate(meta), dict(tensors)
    spaces = SpacesDescription.model_validate(old.spaces)
    for name, bounds in (("actions.low", spaces.action_low), ("actions.high", spaces.action_high)):
        if name not in rest or rest.pop(name).tolist() != torch.tensor(bounds, dtype=torch.float32).tolist():
            raise ValueError(f"{name} is not the bound that the world model states")

    def taken(prefix: str) -> Tensors:
        return {name: rest.pop(f"{prefix}.{name}") for name in section(prefix, rest)}

    parts = scaler_parts(rest)
    parts["lengths"] = Part(values={"horizon": old.horizon})
    parts["whitening"] = Part(values={"action_power": old.action_power})
    flags: dict[str, dict[str, Any]] = {
        "prior": {"is_mixed": old.is_selective},
        "dynamics": {"draws": old.draws, "samples": old.samples, "is_explored": old.is_explored},
    }
    networks: dict[str, dict[str, Any]] = {name: {"network": net} for name, net in old.parts.items()}
    if old.own_dynamics:
        networks.setdefault("dynamics", {})["own_network"] = old.own_dynamics
    for name, values in networks.items():
        parts["behaviour" if name == "prior" else name] = Part(taken(name), values | flags.get(name, {}))
    if old.state_space:
        parts["state_space"] = Part(taken("state_space"))
    if old.mixes_chance:
        parts["error_correlation"] = Part({"mixing": rest.pop("chance_mixing", torch.zeros(()))})
    if old.effects:
        parts["effects"] = Part(taken("effects"), {"columns": [cells.get("column") for cells in old.effects]})
    if old.error or old.settings.get("trust_share"):
        parts["model_error"] = Part(values=old.error or {})
    if rest:
        raise ValueError(f"the tensor {min(rest)} is not described")
    tensors, values = flattened(parts)
    kept = {key: getattr(old, key) for key in ("spaces", "needs_termination_fn", "guarantee", "settings")}
    return tensors, {"format_version": 2, "parts": values, **kept}


def scaler_parts(tensors: Tensors) -> dict[str, Part]:
    """Takes the scalers, and any categories' codes, out of the module's `tensors`."""
    parts = {"scales": Part({name: tensors.pop(name) for name in _SCALES if name in tensors})}
    if "observations.codes" in tensors:
        counts = {name: tensors.pop(f"categories.{name}") for name in section("categories", tensors)}
        parts["category_codes"] = Part({"codes": tensors.pop("observations.codes"), **counts})
    return parts


def stored_network(values: Mapping[str, Any], inputs: int, outputs: int) -> EnsembleMLP:
    """Ready for its weights."""
    return blank_network(NetworkDescription.model_validate(values.get("network")), inputs, outputs)


class _Termination(nn.Module):
    """The chance that a state ends the episode. Training saw last steps too often, by `oversampling`."""

    oversampling: Tensor
    encoder: Encoder

    def __init__(self, network: EnsembleMLP) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("oversampling", torch.zeros(()))

    def forward(self, observations: Tensor) -> Tensor:
        """[rows, obs] -> [rows]"""
        return torch.sigmoid(self.network(self.encoder(observations))[0, :, 0] - self.oversampling)


def with_stored_termination(release: Release) -> Release:
    """Release 5ea8177 learned terminations from the next state, and not from the state and the action."""
    world = release.simulator
    if (part := release.findings.get("termination")) is None:
        return release
    if not world.schema.is_plain:
        raise ValueError("its termination model does not suit its columns")
    model = loaded(part, lambda: _Termination(stored_network(part.values, world.observation_dim, 1)))
    model.encoder = world.observations
    return release.simulating(termination_chances=model)
