"""What an estimator is given, and what it hands on."""

from dataclasses import dataclass
from typing import Literal, Protocol

from pdmbrl.privacy.budget import Request
from pdmbrl.privacy.plans import GaussianPlan
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.privacy.statistics import Floats, NoisedMeans
from pdmbrl.privacy.tallies import NoisedTallies
from pdmbrl.world.records import Records


class Queries:
    """The mechanisms of an estimate by name. Each counts its rounds over all the policies that ask it."""

    def __init__(self, plans: dict[str, GaussianPlan], noised_count: float, randomness: Randomness) -> None:
        self.randomness, self.noised_count = randomness, noised_count
        self.means = {name: NoisedMeans(plan, noised_count, randomness) for name, plan in plans.items()}
        self.tallies = {name: NoisedTallies(plan, randomness) for name, plan in plans.items()}


@dataclass(frozen=True)
class Allowance:
    """How far the estimator's own error may put the true gain `below` or `above` the measured one.

    Those two are deviations, in the reward's units. `relative` adds that share of the gain to each.
    """

    below: float
    above: float
    relative: float
    beyond_share: float
    """Of the policy's steps, those that the logs say little about."""


@dataclass(frozen=True)
class Assessment:
    """`gains` [episodes] are sensitive. Each follows from its own episode and from noised values alone."""

    gains: Floats
    allowance: Allowance
    usual_return: float
    return_spread: float
    """With `usual_return`, a public or noised guess at the logged returns."""


class Estimator(Protocol):
    @property
    def name(self) -> Literal["doubly robust", "replay"]: ...

    def requests(self) -> list[Request]:
        """What one call of `assess` asks. The shares are beside 1 for the means and their spreads."""

    def assess(self, records: Records, rewards: Floats, queries: Queries) -> Assessment:
        """`records` are coded by the policy's schema, and `rewards` are their steps' [rows]."""
