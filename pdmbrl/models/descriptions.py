"""What a release says about its models. All of it is checked before anything is built from it."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, JsonValue, model_validator

from pdmbrl.config import limits
from pdmbrl.config.limit_keys import MAX_LIMITED_COLUMNS
from pdmbrl.models.limits import ColumnForecast, LimitFinding
from pdmbrl.models.model_error import ModelError
from pdmbrl.models.rules import RuleList
from pdmbrl.models.stated_privacy import Delta, Epsilon, StatedGuarantee
from pdmbrl.nets.sequential import SequentialNetwork
from pdmbrl.runs.limits import MAX_DIMENSIONS
from pdmbrl.runs.stored import Stored, Text
from pdmbrl.tasks.env_spec import is_plain_setting, reference_returns
from pdmbrl.tasks.schema import Schema

_LARGEST_FLOAT32 = (2 - 2**-23) * 2**127

Dimension = Annotated[int, Field(ge=1, le=MAX_DIMENSIONS)]
Width = Annotated[int, Field(ge=1, le=limits.MAX_WIDTH)]
TensorShape = Annotated[list[Dimension], Field(max_length=16)]
FormulaText = Annotated[str, Field(max_length=limits.MAX_FORMULA_LENGTH)]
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


class ModuleDescription(Stored):
    """A user's own `EnsembleModule`. Its code is not in the release."""

    members: Annotated[int, Field(ge=1, le=limits.MAX_NETWORKS)]
    parameters: dict[Text, TensorShape]
    constants: dict[Text, TensorShape]
    outputs: list[float]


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
        bounds = zip(self.action_low, self.action_high, strict=True)
        if not all(-_LARGEST_FLOAT32 <= low <= high <= _LARGEST_FLOAT32 for low, high in bounds):
            raise ValueError("action_low is above action_high, or one of them is past the range of float32")
        check_columns(self.columns, self.observation_dim, len(self.action_low))
        return self


def check_columns(schema: Schema | None, observations: int, actions: int) -> None:
    if schema and (len(schema.observations), len(schema.actions)) != (observations, actions):
        raise ValueError("its columns are not as many as its observations and actions")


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
    reward_formula: FormulaText | None = None
    allowed: FormulaText | None = None
    limits: dict[Text, LimitFinding] = Field(default_factory=dict, max_length=MAX_LIMITED_COLUMNS)
    forecasts: dict[Text, ColumnForecast] = Field(default_factory=dict, max_length=MAX_LIMITED_COLUMNS)
    """Of the columns that were measured, and have no limit."""
    own_parts: dict[Text, Text] = Field(default_factory=dict)
    """The objects that `train` was given from Python, by argument, each with its name."""


class LengthsDescription(Stored):
    horizon: Annotated[int, Field(ge=0, le=limits.MAX_HORIZON)] = 0
    typical_length: Annotated[int, Field(ge=0, le=limits.MAX_HORIZON)] = 0
    terminating_share: float = 0.0
    ending_log_odds: float | None = None
    """That a step terminates. None where no model of endings is to be learned."""


class WhiteningDescription(Stored):
    action_power: float = 0.0


class NetworkPartDescription(Stored):
    network: NetworkDescription | None = None


class BehaviourDescription(NetworkPartDescription):
    is_mixed: bool = False


class DynamicsDescription(NetworkPartDescription):
    own_network: ModuleDescription | None = None
    draws: Annotated[int, Field(ge=1, le=limits.MAX_DRAWS)] = 1
    samples: bool = False
    is_explored: bool = False
    """Whether it was pre-trained where learned policies go."""
    held_out_error: float | None = None

    @model_validator(mode="after")
    def _is_one_ensemble(self) -> Self:
        if self.network and self.own_network:
            raise ValueError("it has two kinds of dynamics")
        if (self.network.members if self.network else 1) % self.draws:
            raise ValueError("its members do not form that many draws")
        return self


class PartsDescription(Stored):
    """The values of the parts that pdmbrl reads on opening. Any other part may hold any JSON object."""

    model_config = ConfigDict(extra="allow")

    lengths: LengthsDescription = LengthsDescription()
    whitening: WhiteningDescription = WhiteningDescription()
    start: NetworkPartDescription = NetworkPartDescription()
    ending: NetworkPartDescription = NetworkPartDescription()
    behaviour: BehaviourDescription = BehaviourDescription()
    dynamics: DynamicsDescription = DynamicsDescription()
    state_space: Stored | None = None
    model_error: Annotated[ModelError | None, BeforeValidator(lambda values: values or None)] = None


class WorldDescription(Stored):
    format_version: Literal[2]
    spaces: SpacesDescription
    needs_termination_fn: bool
    parts: PartsDescription
    guarantee: StatedGuarantee
    settings: TrainingSettings

    @property
    def error(self) -> ModelError | None:
        return self.parts.model_error

    @property
    def has_dynamics(self) -> bool:
        return bool(self.parts.dynamics.network or self.parts.dynamics.own_network)

    @model_validator(mode="after")
    def _can_run_episodes(self) -> Self:
        if self.error and len(self.error.columns) != self.spaces.observation_dim + self.spaces.has_reward:
            raise ValueError("its error is not stated for each column")
        if not self.has_dynamics:
            return self
        if self.parts.lengths.horizon == 0:
            raise ValueError("the horizon is 0")
        if self.spaces.env_id is None and not self.parts.start.network and self.parts.state_space is None:
            raise ValueError("it has neither an environment nor a model of first states")
        return self


class PolicyDescription(Stored):
    actor: NetworkDescription | SequentialDescription | None
    prior: NetworkDescription | None
    reach: Annotated[float, Field(ge=0)]
    exploration: Annotated[float, Field(gt=0)] = 0.2
    columns: StoredSchema | None = None
    advice: dict[str, JsonValue] | None = None
    allowed: FormulaText | None = None
    rules: RuleList | None = None
    is_restrained: bool = False

    @model_validator(mode="after")
    def _acts(self) -> Self:
        if self.rules and (self.actor or self.prior or self.advice):
            raise ValueError("it has both rules and a network")
        if self.is_restrained and not self.prior:
            raise ValueError("it has a restraint, but no clone")
        if not (self.actor or self.prior or self.rules):
            raise ValueError("it has neither an actor nor a prior")
        return self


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
