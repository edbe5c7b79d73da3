"""The kinds of value that settings take. A constraint's `description` completes "KEY must be ..."."""

import math
import numbers
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_core import PydanticKnownError

from pdmbrl.config import limits


def _no_flag(value: Any) -> Any:
    """pydantic would take true for 1, and YAML reads `on` and `yes` as true."""
    if isinstance(value, bool):
        raise PydanticKnownError("float_type")
    return value


def _as_name(value: Any) -> Any:
    """Hydra and YAML have already parsed `7`, which may be a name."""
    return str(value) if isinstance(value, numbers.Real) else value


def _at_most_or_inf(most: float) -> AfterValidator:
    def check(value: float) -> float:
        if most < value < math.inf:
            raise PydanticKnownError("less_than_equal", {"le": most})
        return value

    return AfterValidator(check)


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise PydanticKnownError("greater_than", {"gt": ends[0]})
    return ends


def between(least: int, most: int) -> Any:
    """The constraint on a count."""
    floor = f"at least {least:,}" if least else "0 or more"
    return Field(ge=least, le=most, description=f"{floor}, up to the limit of {most:,}")


def seed_bits(bits: int) -> Any:
    """The constraint on a seed, for a generator that takes this many bits."""
    return Field(ge=0, lt=2**bits, description=f"0 or more, and below 2^{bits}")


Whole = Annotated[int, BeforeValidator(_no_flag)]
Number = Annotated[float, BeforeValidator(_no_flag)]
Name = Annotated[str, BeforeValidator(_as_name)]

Count = Annotated[Whole, Field(gt=0, lt=2**63, description="above 0, and below 2^63")]
Positive = Annotated[Number, Field(gt=0, lt=math.inf, description="a finite number above 0")]
NotNegative = Annotated[Number, Field(ge=0, lt=math.inf, description="0 or more, and finite")]
Finite = Annotated[Number, Field(ge=-1e30, le=1e30, description="between -1e30 and 1e30")]
Share = Annotated[Number, Field(gt=0, le=1, description="above 0 and at most 1")]
Chance = Annotated[Number, Field(ge=0, le=1, description="a chance from 0 to 1")]
BelowOne = Annotated[Number, Field(gt=0, lt=1, description="between 0 and 1")]
Ceiling = Annotated[
    Number, Field(ge=-1e30, description="between -1e30 and 1e30, or inf for none"), _at_most_or_inf(1e30)
]
Epsilon = Annotated[Number, Field(gt=0, description="above 0, or inf for no noise")]
TrainingEpsilon = Annotated[
    Number, Field(gt=0, description="above 0 and at most 1e6, or inf for no noise"), _at_most_or_inf(1e6)
]

Seed = Annotated[Whole, seed_bits(64)]
Rounds = Annotated[Whole, between(1, limits.MAX_ROUNDS)]
Updates = Annotated[Whole, between(1, limits.MAX_UPDATES)]
BatchSize = Annotated[Whole, between(1, limits.MAX_BATCH_SIZE)]
Episodes = Annotated[Whole, between(1, limits.MAX_EPISODES)]
Steps = Annotated[Whole, between(1, limits.MAX_HORIZON)]
Width = Annotated[Whole, between(1, limits.MAX_WIDTH)]
Widths = Annotated[tuple[Width, ...], Field(max_length=limits.MAX_DEPTH)]

Accountant = Literal["pld", "rdp"]
Device = Literal["auto", "cpu", "cuda"]
Precision = Literal["auto", "float32", "bfloat16"]
Columns = dict[str, Name | list[Name]]
_End = Annotated[Number, Field(ge=-1e12, le=1e12)]
Range = Annotated[
    tuple[_End, _End], AfterValidator(_rising), Field(description="two numbers that rise, such as [0,500]")
]
