"""The keys that say what a log's columns are. Every command that reads trajectories takes them."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from pdmbrl.config import limits
from pdmbrl.config.checking import Checked
from pdmbrl.config.value_types import Columns, Name, Positive, Whole, between

Values = Annotated[list[Name], Field(min_length=1, max_length=limits.MAX_VALUES)]
Population = Annotated[str, Field(min_length=1)]


@dataclass(frozen=True, kw_only=True)
class SchemaKeys(Checked):
    """All that these keys say is published, but for `population`."""

    action_values: dict[str, Values] | None = None
    """An action column that is discrete, with its values, such as action_values.dose=[0,1,2]."""
    categories: dict[str, Values] | None = None
    """The values of an observation that is a category, such as categories.plan=[basic,gold]. Those of the
    others in columns.categorical are selected privately."""
    periods: dict[str, Positive] | None = None
    """An observation that wraps around, such as periods.hour=24."""
    history: Annotated[Whole, between(1, limits.MAX_HISTORY)] | None = None
    """The model and the policy see this many steps, the present one among them."""
    reward_formula: str | None = None
    """A known reward over the columns' names, such as '-price * power'. next.NAME is the next step's, and
    reward is the logged reward, as in 'reward - 0.1 * dose'."""
    population: Population | None = None
    """A name for these people, where the ledger would mistake them for others. Data that names one shares
    its ledger with all data of that name, and with no other."""


def reading_keys(config: SchemaKeys) -> Columns:
    """Its `columns`, with every column whose values are listed among those that may hold names."""
    columns = dict(getattr(config, "columns", None) or {})
    if listed := [*(config.categories or {}), *(config.action_values or {})]:
        given = columns.get("categorical") or []
        named = map(str.strip, given.strip("[]").split(",")) if isinstance(given, str) else given
        columns["categorical"] = [*named, *listed]
    return columns
