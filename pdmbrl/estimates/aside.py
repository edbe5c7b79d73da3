"""Setting units aside for an estimate, by a secret coin for each."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pdmbrl.privacy.randomness import Randomness, keyed_generator
from pdmbrl.stages.shared.records import Records


@dataclass(frozen=True)
class Coins:
    """`key` is as sensitive as the data: with it, one could tell which part holds a unit."""

    key: str
    share: float

    @classmethod
    def toss(cls, share: float, randomness: Randomness) -> "Coins":
        return cls(randomness.generator("aside").bytes(16).hex(), share)

    @classmethod
    def stored_in(cls, facts: Mapping[str, Any]) -> "Coins":
        return cls(facts["key"], facts["share"])

    def part(self, records: Records, aside: bool) -> Records:
        """The units that are set `aside`, or else the others."""
        draws = keyed_generator(int(self.key, 16)).random(records.count)
        return records.of_units((draws < self.share) == aside)
