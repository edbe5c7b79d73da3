"""The named, typed columns of a task. A schema is public, and travels with every release."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictFloat, StrictInt, model_validator

from pdmbrl.common.text import one_line
from pdmbrl.config import limits
from pdmbrl.tasks.codec import LARGEST_VALUE, Codec, listed_values
from pdmbrl.tasks.structure import Structure

# Up to this many values, a category is one-hot. Past it, each value has a short learned code.
MOST_ONE_HOT, CODE_WIDTH = 16, 8
HARMONICS = 6
# Up to this many combinations, discrete action columns are chosen together, so that a rare pair is seen as
# rare.
_MOST_JOINT_ACTIONS = 256


def _one_line(text: str) -> str:
    if one_line(text) != text:
        raise ValueError("it holds control characters")
    return text


Name = Annotated[str, Field(max_length=limits.MAX_NAME_LENGTH), AfterValidator(_one_line)]
_Positive = Annotated[float, Field(gt=0, le=1e30)]
_Numbers = tuple[Annotated[StrictInt, Field(ge=-LARGEST_VALUE, le=LARGEST_VALUE)] | StrictFloat, ...]


class _Public(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


class Column(_Public):
    """A number, or a category with its `values`. Those are None until a run has selected them.

    Inside pdmbrl a value is its code, which the column's `codec` gives.
    A number with a `period` wraps around, and with a `step` too it is a clock, which advances by just that.
    """

    name: Name
    kind: Literal["number", "category"] = "number"
    values: Annotated[_Numbers | tuple[Name, ...], Field(max_length=limits.MAX_VALUES)] | None = None
    period: _Positive | None = None
    step: _Positive | None = None
    external: bool = False
    literal: bool = False
    """Whether values that look like numbers are names, so that `250.10` is not `250.1`."""
    constant: bool = False
    """Whether next to all units held one value. Another is then measured against the size of that one."""
    mask: tuple[Name, ...] = ()
    """Of a discrete action: for each of its values, the observation that is 1 where it may be taken."""

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if (self.period is not None if self.is_category else self.values is not None) or (
            self.step and not self.period
        ):
            raise ValueError(f"{self.name} mixes the facts of a number and a category")
        if any(a >= b for a, b in zip(self.codes, self.codes[1:], strict=False)):
            raise ValueError(f"the values of {self.name} do not rise")
        return self

    def with_values(self, values: Iterable[object]) -> "Column":
        """As a category. Numbers are put in order, and names keep theirs."""
        stated, literal = listed_values(values)
        return Column(name=self.name, kind="category", values=stated, external=self.external, literal=literal)

    def as_constant(self) -> "Column":
        return self.model_copy(update={"constant": True})

    @property
    def is_category(self) -> bool:
        return self.kind == "category"

    @property
    def is_yes_or_no(self) -> bool:
        """Whether its values are 0 and 1, which is how a column of no and yes is read."""
        return self.values == (0, 1)

    @cached_property
    def codec(self) -> Codec:
        return Codec(self.name, (self.values or ()) if self.is_category else None, self.literal)

    @property
    def has_names(self) -> bool:
        """Whether its values are names or large identifiers, whose codes are their places."""
        return self.codec.is_placed

    @property
    def codes(self) -> tuple[float, ...]:
        return self.codec.codes

    @property
    def other(self) -> float:
        """The code of every value that is not listed."""
        return self.codec.other

    def code_of(self, value: object) -> float:
        """NaN for a missing value."""
        return self.codec.code_of(value)

    def values_of(self, codes: np.ndarray) -> np.ndarray:
        """The inverse of `code_of`, with None for a value that is not listed."""
        return self.codec.decode(codes)

    @property
    def width(self) -> int:
        """The inputs that a network gets for it, as an observation."""
        if self.is_category:
            return max(1, len(self.codes)) if len(self.codes) <= MOST_ONE_HOT else CODE_WIDTH
        return 2 * HARMONICS if self.period else 1

    def described(self) -> str:
        facts = ["external"] * self.external + ["nearly constant"] * self.constant
        if self.is_category:
            count = len(self.codes)
            facts += ["its values are selected privately" if self.values is None else f"{count:,} values"]
        facts += [f"wraps around at {self.period:g}"] if self.period else []
        return self.name + (f" ({', '.join(facts)})" if facts else "")


class Schema(_Public):
    """A *frame* is one row's observations. A *state* is the latest frame, and then for each earlier step of
    the `history` its frame and its action.
    """

    observations: Annotated[tuple[Column, ...], Field(min_length=1)]
    actions: Annotated[tuple[Column, ...], Field(min_length=1)]
    history: Annotated[int, Field(ge=1, le=limits.MAX_HISTORY)] = 1
    outcome: Name | None = None
    """The column that gives an episode's last reward."""
    step_rewards: bool = True
    """If not, the data's only rewards are its outcomes."""
    observation_space: Structure | None = None
    action_space: Structure | None = None
    """The Gymnasium spaces that the columns hold, where they are not plain vectors."""

    @model_validator(mode="after")
    def _spaces_fill_the_columns(self) -> Self:
        for space, columns in (
            (self.observation_space, self.observations),
            (self.action_space, self.actions),
        ):
            if space and space.width != len(columns):
                raise ValueError("a space does not have as many values as there are columns")
        return self

    @model_validator(mode="after")
    def _actions_can_be_taken(self) -> Self:
        if any(column.period or (column.is_category and not column.values) for column in self.actions):
            raise ValueError("an action is neither continuous nor one of some values")
        return self

    @model_validator(mode="after")
    def _masks_are_observed(self) -> Self:
        names = {column.name for column in self.observations}
        if any(c.mask and (len(c.mask) != len(c.codes) or not names >= set(c.mask)) for c in self.actions):
            raise ValueError("an action's mask is not one observation for each of its values")
        return self

    @classmethod
    def of_numbers(cls, observations: int | Sequence[str], actions: int | Sequence[str]) -> "Schema":
        """From the columns' names, or just their number."""

        def columns(stem: str, given: int | Sequence[str]) -> tuple[Column, ...]:
            names = [f"{stem}_{index}" for index in range(given)] if isinstance(given, int) else given
            return tuple(Column(name=one_line(name)[: limits.MAX_NAME_LENGTH]) for name in names)

        return cls(observations=columns("obs", observations), actions=columns("action", actions))

    def changed(self, **fields: object) -> "Schema":
        return Schema.model_validate({name: getattr(self, name) for name in Schema.model_fields} | fields)

    def to_json(self) -> dict[str, object]:
        return self.model_dump(mode="json", exclude_defaults=True)

    @cached_property
    def is_plain(self) -> bool:
        """Whether observations and actions are vectors of numbers, and nothing more is known of them."""
        special = (c.is_category or c.period or c.external for c in (*self.observations, *self.actions))
        return self.history == 1 and not any(special)

    @cached_property
    def categories(self) -> dict[int, Column]:
        """The observations that are categories, by their place."""
        return {index: column for index, column in enumerate(self.observations) if column.is_category}

    @property
    def selects_values(self) -> bool:
        return any(column.values is None for column in self.categories.values())

    @cached_property
    def continuous_actions(self) -> list[int]:
        return [index for index, column in enumerate(self.actions) if not column.is_category]

    @cached_property
    def action_groups(self) -> list[list[int]]:
        """The places of the discrete actions. Those in one group are chosen together."""
        places = [index for index, column in enumerate(self.actions) if column.is_category]
        is_joint = math.prod(len(self.actions[index].codes) for index in places) <= _MOST_JOINT_ACTIONS
        return [places] if places and is_joint else [[index] for index in places]

    @cached_property
    def group_sizes(self) -> list[int]:
        return [math.prod(len(self.actions[index].codes) for index in group) for group in self.action_groups]

    @cached_property
    def masks(self) -> dict[int, list[int]]:
        """By the place of each action that has a mask, the places of its flags among the observations."""
        places = {column.name: index for index, column in enumerate(self.observations)}
        return {at: [places[name] for name in c.mask] for at, c in enumerate(self.actions) if c.mask}

    @property
    def state_dim(self) -> int:
        return self.history * len(self.observations) + (self.history - 1) * len(self.actions)

    @property
    def state_names(self) -> list[str]:
        earlier = (*self.observations, *self.actions)
        lagged = [f"{column.name}[-{lag}]" for lag in range(1, self.history) for column in earlier]
        return [column.name for column in self.observations] + lagged

    @cached_property
    def action_width(self) -> int:
        """The inputs that a network gets for an action."""
        return sum(len(column.codes) if column.is_category else 1 for column in self.actions)

    @cached_property
    def state_width(self) -> int:
        """The inputs that a network gets for a state."""
        frame = sum(column.width for column in self.observations)
        return self.history * frame + (self.history - 1) * self.action_width

    @property
    def choice_dim(self) -> int:
        """An actor's outputs: each continuous action, then a score for each discrete one of each group."""
        return len(self.continuous_actions) + sum(self.group_sizes)

    @property
    def category_outputs(self) -> int:
        """The dynamics' outputs for each category: a direction among its codes, and staying."""
        return sum(column.width + 1 for column in self.categories.values())

    @property
    def category_slots(self) -> int:
        """The values of all categories, each column's "other" among them."""
        return sum(len(column.codes) + 1 for column in self.categories.values())
