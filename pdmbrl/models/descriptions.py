"""What a release says about its models. All of it is checked before anything is built from it.

To store something new, add a field here, with the default that releases without it should get. If it comes
with tensors, list them in `tensor_shapes`.
"""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from pdmbrl.config import limits
from pdmbrl.models.episodes import COMPONENTS
from pdmbrl.models.stated_privacy import Delta, Epsilon, StatedGuarantee
from pdmbrl.runs.limits import MAX_DIMENSIONS
from pdmbrl.runs.stored import Stored, Text

Shapes = dict[str, tuple[int, ...]]
Dimension = Annotated[int, Field(ge=1, le=MAX_DIMENSIONS)]
Width = Annotated[int, Field(ge=1, le=limits.MAX_WIDTH)]
EnvId = Annotated[str, Field(pattern=r"^([\w.]+:)?\w[\w./-]*$", max_length=255)]


class NetworkDescription(Stored):
    """The arguments of an `EnsembleMLP`."""

    members: Annotated[int, Field(ge=1, le=limits.MAX_NETWORKS)]
    sizes: Annotated[list[Dimension], Field(min_length=2, max_length=limits.MAX_DEPTH + 2)]
    activation: Literal["silu", "relu"]

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if max(self.sizes[1:-1], default=0) > limits.MAX_WIDTH:
            raise ValueError(f"a layer is wider than the limit of {limits.MAX_WIDTH:,}")
        if limits.count_weights(self.sizes, self.members) > limits.MAX_WEIGHTS:
            raise ValueError(f"the network has more than the limit of {limits.MAX_WEIGHTS:,} weights")
        return self

    def weights_shape(self, inputs: int, outputs: int) -> tuple[int]:
        """Raises ValueError unless the network has that many inputs and outputs."""
        if (self.sizes[0], self.sizes[-1]) != (inputs, outputs):
            raise ValueError(
                f"a network maps {self.sizes[0]} values to {self.sizes[-1]}, and not {inputs} to {outputs}"
            )
        return (limits.count_weights(self.sizes, self.members),)


class SpacesDescription(Stored):
    observation_dim: Dimension
    action_low: Annotated[list[float], Field(min_length=1, max_length=MAX_DIMENSIONS)]
    action_high: Annotated[list[float], Field(min_length=1, max_length=MAX_DIMENSIONS)]
    has_reward: bool
    env_id: EnvId | None

    @model_validator(mode="after")
    def _bounds_pair_up(self) -> Self:
        if len(self.action_low) != len(self.action_high):
            raise ValueError("action_low and action_high differ in length")
        return self


class PrivacySettings(Stored):
    epsilon: Epsilon
    delta: Delta
    accountant: Literal["pld", "rdp"]
    noise_seed: int | None
    noise_multiplier: Annotated[float, Field(ge=0)] | None


class TrainingSettings(Stored):
    """The settings that are read again, from a world model's file or config.json. The rest are a record."""

    model_config = ConfigDict(extra="allow")

    method: Text
    env: EnvId | None
    privacy: PrivacySettings


class WorldDescription(Stored):
    spaces: SpacesDescription
    horizon: Annotated[int, Field(ge=0, le=limits.MAX_HORIZON)]
    action_power: float
    parts: dict[Literal["dynamics", "prior", "start", "termination"], NetworkDescription]
    guarantee: StatedGuarantee
    settings: TrainingSettings

    @model_validator(mode="after")
    def _can_run_episodes(self) -> Self:
        if "dynamics" not in self.parts:
            return self
        if self.horizon == 0:
            raise ValueError("the horizon is 0")
        if self.spaces.env_id is None and "start" not in self.parts:
            raise ValueError("it has neither an environment nor a model of first states")
        return self

    def tensor_shapes(self) -> Shapes:
        observations, actions = self.spaces.observation_dim, len(self.spaces.action_low)
        targets = observations + self.spaces.has_reward
        ends = {
            "dynamics": (observations + actions, 2 * targets),
            "prior": (observations, actions),
            "start": (1, COMPONENTS * (1 + 2 * observations)),
            "termination": (observations, 1),
        }
        shapes = _scaling_shapes(observations, actions)
        shapes |= {"targets.centre": (targets,), "targets.scale": (targets,)}
        for name, network in self.parts.items():
            inputs, outputs = ends[name]
            shapes[f"{name}.network.weights"] = network.weights_shape(inputs, outputs)
            if name in ("dynamics", "prior"):
                shapes[f"{name}.whitening"] = (inputs, inputs)
        return shapes | ({"termination.oversampling": ()} if "termination" in self.parts else {})


class PolicyDescription(Stored):
    actor: NetworkDescription | None
    prior: NetworkDescription | None
    reach: Annotated[float, Field(ge=0)]

    @model_validator(mode="after")
    def _acts(self) -> Self:
        if self.actor is None and self.prior is None:
            raise ValueError("it has neither an actor nor a prior")
        return self

    def tensor_shapes(self, observations: int, actions: int) -> Shapes:
        shapes = _scaling_shapes(observations, actions)
        if self.actor:
            shapes["actor.weights"] = self.actor.weights_shape(observations, 2 * actions)
        if self.prior:
            shapes["prior.network.weights"] = self.prior.weights_shape(observations, actions)
            shapes["prior.whitening"] = (observations, observations)
        return shapes


class EncoderDescription(Stored):
    """The arguments of a `FeatureMap`."""

    name: Text
    local: bool
    revision: Text | None
    fingerprint: Text
    layer: Annotated[int, Field(ge=0)]
    max_tokens: Annotated[int, Field(ge=1, le=limits.MAX_TOKENS)]
    centre: list[float]
    scale: list[Annotated[float, Field(gt=0)]]


class Provenance(Stored):
    model_config = ConfigDict(extra="allow")

    source: Text
    world_model: Text | None = None

    @model_validator(mode="after")
    def _names_its_model(self) -> Self:
        if self.source == "queries" and self.world_model is None:
            raise ValueError("it does not say which world model the queries came from")
        return self


class RewardDescription(Stored):
    """The fields of a `RewardShape`."""

    inputs: Annotated[int, Field(ge=0, le=MAX_DIMENSIONS)]
    hidden: Annotated[list[Width], Field(max_length=limits.MAX_DEPTH)]
    quadratic: bool
    standardised: bool
    observation_dim: Dimension | None
    items: list[str] | None
    encoder: EncoderDescription | None
    provenance: Provenance

    @model_validator(mode="after")
    def _lists_match_inputs(self) -> Self:
        lists = [self.items, *((self.encoder.centre, self.encoder.scale) if self.encoder else ())]
        if any(values is not None and len(values) != self.inputs for values in lists):
            raise ValueError(f"its items or features do not number {self.inputs}")
        return self

    def tensor_shapes(self) -> Shapes:
        weights = limits.count_weights((self.inputs * (1 + self.quadratic), *self.hidden, 1))
        return {"centre": (self.inputs,), "scale": (self.inputs,), "network.weights": (weights,)}


def _scaling_shapes(observations: int, actions: int) -> Shapes:
    return {
        "observations.centre": (observations,),
        "observations.scale": (observations,),
        "actions.low": (actions,),
        "actions.high": (actions,),
    }
