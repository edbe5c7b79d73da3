"""What a release says about its models. All of it is checked before anything is built from it.

To store something new, add a field here, with the default that releases without it should get. If it comes
with tensors, list them in `tensor_shapes`.
"""

import math
from collections.abc import Collection
from typing import Annotated, Literal, NamedTuple, Self

import torch
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from pdmbrl.config import limits
from pdmbrl.models.episodes import COMPONENTS
from pdmbrl.models.model_error import ModelError
from pdmbrl.models.stated_privacy import Delta, Epsilon, StatedGuarantee
from pdmbrl.nets.sequential import SequentialNetwork
from pdmbrl.runs.limits import MAX_DIMENSIONS
from pdmbrl.runs.stored import Stored, Text
from pdmbrl.tasks.env_spec import is_plain_setting, reference_returns
from pdmbrl.tasks.schema import MOST_ONE_HOT, Schema
from pdmbrl.tasks.task import RESET_POOL

Shapes = dict[str, tuple[int, ...]]
Dimension = Annotated[int, Field(ge=1, le=MAX_DIMENSIONS)]
Width = Annotated[int, Field(ge=1, le=limits.MAX_WIDTH)]
TensorShape = Annotated[list[Dimension], Field(max_length=16)]
EnvId = Annotated[str, Field(pattern=r"^([\w.]+:)?\w[\w./-]*$", max_length=255)]


def _plain_settings(settings: dict[str, object]) -> dict[str, object]:
    if not all(is_plain_setting(key, value) for key, value in settings.items()):
        raise ValueError("an environment's settings must be numbers within their limits")
    return settings


def _rising(returns: list[float]) -> list[float]:
    if len(returns) != 2 or reference_returns(*returns) is None:
        raise ValueError("they are not a low and a high return")
    return returns


StoredSchema = Annotated[Schema, BeforeValidator(Schema.model_validate)]
EnvSettings = Annotated[dict[str, object], AfterValidator(_plain_settings)]
ReferenceReturns = Annotated[list[float], AfterValidator(_rising)]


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


class ModuleDescription(Stored):
    """A user's own `EnsembleModule`. Its code is not in the release."""

    members: Annotated[int, Field(ge=1, le=limits.MAX_NETWORKS)]
    parameters: dict[Text, TensorShape]
    constants: dict[Text, TensorShape]
    outputs: list[float]

    def tensor_shapes(self, prefix: str) -> Shapes:
        groups = {"weights": self.parameters, "constants": self.constants}
        return {
            f"{prefix}.{name}": (self.members * sum(map(math.prod, group.values())),)
            for name, group in groups.items()
        }


class LayerDescription(Stored):
    """One of `LAYERS`, with those of these arguments that its kind takes."""

    kind: Text
    in_features: Dimension = 1
    out_features: Width = 1
    bias: bool = True
    normalized_shape: Annotated[list[Dimension], Field(min_length=1, max_length=1)] | None = None
    eps: Annotated[float, Field(gt=0)] = 1e-5
    elementwise_affine: bool = True
    alpha: float = 1.0
    approximate: Literal["none", "tanh"] = "none"
    negative_slope: float = 0.01


class SequentialDescription(Stored):
    """The layers of a `SequentialNetwork`."""

    layers: Annotated[list[LayerDescription], Field(max_length=4 * limits.MAX_DEPTH)]

    def build(self) -> SequentialNetwork:
        """Ready for its weights to be loaded."""
        return SequentialNetwork.rebuild([layer.model_dump(exclude_unset=True) for layer in self.layers])

    def tensor_shapes(self, prefix: str, inputs: int, outputs: Collection[int]) -> Shapes:
        """Raises ValueError unless the layers fit together, from `inputs` to one of the `outputs`."""
        try:
            with torch.device("meta"):  # Nothing is allocated.
                network = self.build()
                found = network(torch.zeros(2, inputs)).shape[-1]
        except (AssertionError, KeyError, OverflowError, RuntimeError, TypeError) as error:
            raise ValueError(f"the actor's layers do not fit together: {error}") from error
        if found not in outputs:
            raise ValueError(f"the actor has {found} outputs")
        return {f"{prefix}.{name}": tuple(tensor.shape) for name, tensor in network.state_dict().items()}


class SpacesDescription(Stored):
    observation_dim: Dimension
    action_low: Annotated[list[float], Field(min_length=1, max_length=MAX_DIMENSIONS)]
    action_high: Annotated[list[float], Field(min_length=1, max_length=MAX_DIMENSIONS)]
    has_reward: bool
    env_id: EnvId | None
    env_settings: EnvSettings = Field(default_factory=dict)
    reference_returns: ReferenceReturns | None = None
    columns: StoredSchema | None = None

    @model_validator(mode="after")
    def _bounds_pair_up(self) -> Self:
        if len(self.action_low) != len(self.action_high):
            raise ValueError("action_low and action_high differ in length")
        _check_columns(self.columns, self.observation_dim, len(self.action_low))
        return self


def _check_columns(schema: Schema | None, observations: int, actions: int) -> None:
    if schema and (len(schema.observations), len(schema.actions)) != (observations, actions):
        raise ValueError("its columns are not as many as its observations and actions")


class _Widths(NamedTuple):
    """Of a schema, or of plain numbers. A damaged file may claim millions of those, so none is named."""

    state: int
    action: int
    choices: int
    category_outputs: int

    @classmethod
    def of(cls, schema: Schema | None, observations: int, actions: int) -> "_Widths":
        if schema is None:
            return cls(observations, actions, actions, 0)
        return cls(schema.state_width, schema.action_width, schema.choice_dim, schema.category_outputs)


class CellsDescription(Stored):
    """The shape of `Cells`."""

    count: Dimension
    column: Annotated[int, Field(ge=0)] | None

    def tensor_shapes(self, prefix: str, schema: Schema | None, tables: Collection[str]) -> Shapes:
        """With those of the `tables` that have a row for each cell."""
        if schema is None or not schema.action_groups:
            raise ValueError("it has cells, but no discrete action")
        width = schema.state_width
        if self.column is not None:
            column = schema.categories.get(self.column)
            if column is None or self.count != len(column.codes) + 1:
                raise ValueError("its cells are not the values of a category")
            width = column.width
        shapes = {f"{prefix}.{table}": (self.count, sum(schema.group_sizes)) for table in tables}
        return {f"{prefix}.cells.centres": (self.count, width), **shapes}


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
    env_settings: EnvSettings = Field(default_factory=dict)
    reference_returns: ReferenceReturns | None = None
    task_size: Literal["auto", "small", "large"] = "auto"
    reward_formula: Annotated[str, Field(max_length=limits.MAX_FORMULA_LENGTH)] | None = None
    own_parts: dict[Text, Text] = Field(default_factory=dict)
    """The objects that `train` was given from Python, by argument, each with its name."""


class WorldDescription(Stored):
    spaces: SpacesDescription
    horizon: Annotated[int, Field(ge=0, le=limits.MAX_HORIZON)]
    action_power: float
    parts: dict[
        Literal["dynamics", "prior", "start", "termination", "ending", "steadying"], NetworkDescription
    ]
    own_dynamics: ModuleDescription | None = None
    state_space: bool = False
    needs_termination_fn: bool = False
    draws: Annotated[int, Field(ge=1, le=limits.MAX_DRAWS)] = 1
    error: ModelError | None = None
    samples: bool = False
    mixes_chance: bool = False
    is_selective: bool = False
    is_explored: bool = False
    lent_rounds: Annotated[int, Field(ge=0, le=limits.MAX_ROUNDS)] = 0
    effects: Annotated[list[CellsDescription], Field(max_length=4)] = Field(default_factory=list)
    guarantee: StatedGuarantee
    settings: TrainingSettings

    @model_validator(mode="after")
    def _can_run_episodes(self) -> Self:
        if "dynamics" in self.parts and self.own_dynamics:
            raise ValueError("it has two kinds of dynamics")
        if (self.parts["dynamics"].members if "dynamics" in self.parts else 1) % self.draws:
            raise ValueError("its members do not form that many draws")
        if self.error and len(self.error.columns) != self.spaces.observation_dim + self.spaces.has_reward:
            raise ValueError("its error is not stated for each column")
        if steadying := self.parts.get("steadying"):
            is_discrete = self.spaces.columns is not None and self.spaces.columns.action_groups
            if "prior" not in self.parts or is_discrete or steadying.members != 1:
                raise ValueError("its steadying is not one correction to a prior of continuous actions")
        if "dynamics" not in self.parts and self.own_dynamics is None:
            return self
        if self.horizon == 0:
            raise ValueError("the horizon is 0")
        if self.spaces.env_id is None and "start" not in self.parts and not self.state_space:
            raise ValueError("it has neither an environment nor a model of first states")
        return self

    def tensor_shapes(self) -> Shapes:
        observations, actions = self.spaces.observation_dim, len(self.spaces.action_low)
        targets = observations + self.spaces.has_reward
        schema = self.spaces.columns
        widths = _Widths.of(schema, observations, actions)
        ends = {
            "dynamics": (widths.state + widths.action, 2 * targets + widths.category_outputs),
            "prior": (widths.state, widths.choices),
            "start": (1, COMPONENTS * (1 + 2 * observations)),
            "termination": (observations, 1),
            "ending": (widths.state + widths.action, 2),
            "steadying": (widths.state, 2 * widths.choices),
        }
        if "termination" in self.parts and schema and not schema.is_plain:
            raise ValueError("its termination model does not suit its columns")
        shapes = _scaling_shapes(observations, actions, schema)
        if schema and schema.categories:
            shapes |= {f"categories.{name}": (schema.category_slots,) for name in ("frequencies", "starts")}
        for number, cells in enumerate(self.effects):
            shapes |= cells.tensor_shapes(f"effects.{number}", schema, ("counts", "gains"))
            shapes[f"effects.{number}.noise"] = (3,)
        if self.mixes_chance:
            shapes["chance_mixing"] = (observations, observations)
        if "steadying" in self.parts:
            shapes["steadying.reach"] = ()
        if "ending" in self.parts:
            shapes |= {"ending.offsets": (2,), "ending.reward.centre": (1,), "ending.reward.scale": (1,)}
        shapes |= {"targets.centre": (targets,), "targets.scale": (targets,)}
        for name, network in self.parts.items():
            inputs, outputs = ends[name]
            shapes[f"{name}.network.weights"] = network.weights_shape(inputs, outputs)
            if name in ("dynamics", "prior"):
                shapes[f"{name}.whitening"] = (inputs, inputs)
        if self.own_dynamics:
            shapes |= self.own_dynamics.tensor_shapes("dynamics.network")
            shapes["dynamics.whitening"] = (widths.state + widths.action,) * 2
        if self.state_space:
            shapes |= {"state_space.low": (observations,), "state_space.high": (observations,)}
            shapes["state_space.resets"] = (RESET_POOL, observations)
        return shapes | ({"termination.oversampling": ()} if "termination" in self.parts else {})


class PolicyDescription(Stored):
    actor: NetworkDescription | SequentialDescription | None
    prior: NetworkDescription | None
    reach: Annotated[float, Field(ge=0)]
    exploration: Annotated[float, Field(gt=0)] = 0.2
    columns: StoredSchema | None = None
    advice: CellsDescription | None = None

    @model_validator(mode="after")
    def _acts(self) -> Self:
        if self.actor is None and self.prior is None:
            raise ValueError("it has neither an actor nor a prior")
        return self

    def tensor_shapes(self, observations: int, actions: int) -> Shapes:
        _check_columns(self.columns, observations, actions)
        shapes = _scaling_shapes(observations, actions, self.columns)
        shapes |= self.advice.tensor_shapes("advice", self.columns, ("scores",)) if self.advice else {}
        observations, _, actions, _ = _Widths.of(self.columns, observations, actions)
        if isinstance(self.actor, SequentialDescription):
            shapes |= self.actor.tensor_shapes("actor", observations, (actions, 2 * actions))
        elif self.actor:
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


def _scaling_shapes(observations: int, actions: int, schema: Schema | None) -> Shapes:
    return {
        **(
            {"observations.codes": (schema.category_slots, MOST_ONE_HOT)}
            if schema and schema.categories
            else {}
        ),
        "observations.centre": (observations,),
        "observations.scale": (observations,),
        "actions.low": (actions,),
        "actions.high": (actions,),
    }
