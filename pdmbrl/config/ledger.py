"""Settings of `pdmbrl ledger`."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from pdmbrl.common.errors import UserError
from pdmbrl.config.schema_keys import SchemaKeys
from pdmbrl.config.value_types import BelowOne, Columns, Number


@dataclass(frozen=True)
class LedgerConfig(SchemaKeys):
    """The settings of `read_ledger`."""

    dataset: str | None = None
    """Trajectories or preferences, in any format and under any name. Left out, the built-in demo."""
    run: str | None = None
    """In place of `dataset`: a run that was charged to it. The data need not be at hand."""
    env: str | None = None
    """As in `train`. Only a file that does not mark where its episodes end needs it."""
    columns: Columns | None = None
    """For tables: which column plays which role, as in `train` or `reward`."""
    cap: Annotated[Number, Field(gt=0, description="above 0, or inf to lift it")] | None = None
    """From now on, refuse any run that would take the total epsilon past this. inf lifts the cap."""
    delta: BelowOne | None = None
    """With `cap`: the delta at which it holds and the total is stated. Left out, the first run's."""
    encoding: str | None = None
    """The encoding of a text file, such as cp1251, where the file leaves it open."""
    date_format: str | None = None
    """How a table spells its times, such as %d/%m/%Y, where the file leaves it open."""

    def _check_together(self) -> None:
        if self.dataset is not None and self.run is not None:
            raise UserError("`dataset` and `run` both name a ledger. Give one of them.")
        if self.delta is not None and self.cap is None:
            raise UserError("`delta` is set together with a cap. Add cap=EPSILON, or cap=inf for none.")
