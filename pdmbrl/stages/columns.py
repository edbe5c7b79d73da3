"""What a schema leaves open, settled privately. It fixes the networks' sizes, so it comes first."""

import json
from dataclasses import dataclass

from pdmbrl.models.parts import Part
from pdmbrl.privacy.budget import Request
from pdmbrl.privacy.gate import Gate
from pdmbrl.stages.shared.column_votes import with_kinds, with_values
from pdmbrl.stages.shared.constants import with_constants
from pdmbrl.stages.shared.records import Records
from pdmbrl.stages.stage import Parts, Stage


@dataclass(frozen=True)
class Columns(Stage):
    values_share: float = 0.0
    """For the values of categories that declare none."""
    constants_share: float = 0.0
    kinds_share: float = 0.0
    """For whether a number is binary, or a clock."""
    finds_new_kinds: bool = False
    """If not, only a column with a period can become a clock, as an environment's resets must fit."""

    def requests(self) -> list[Request]:
        return [
            Request("column_kinds", self.kinds_share),
            Request("usual_values", 0.2 * self.constants_share),
            Request("constant_columns", 0.8 * self.constants_share),
            Request("category_values", self.values_share),
        ]

    def fit(self, gate: Gate[Records], earlier: Parts) -> Part:
        schema = earlier.spaces.schema
        if self.values_share:
            schema = with_values(schema, gate, earlier.given.log_failure)
        if self.constants_share:
            schema = with_constants(schema, gate)
        if self.kinds_share:
            schema = with_kinds(schema, gate, self.finds_new_kinds)
        # As text, since its numbers are not noised, and must not be rounded.
        return Part(values={"schema": json.dumps(schema.to_json())})
