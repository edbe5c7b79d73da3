"""What an estimator is given, and what it hands on."""

from dataclasses import dataclass
from typing import Literal, Protocol

from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.privacy.budget import Request
from pdmbrl.privacy.statistics import Floats
from pdmbrl.world.records import Records
from pdmbrl.world.survey import Mechanisms


class Queries:
    """The mechanisms of an estimate by name. Each counts its rounds over all the policies that ask it."""

    def __init__(self, mechanisms: Mechanisms) -> None:
        self.randomness = mechanisms.randomness
        self.means = {name: mechanisms.means(name) for name in mechanisms.plans}
        self.tallies = {name: mechanisms.tallies(name) for name in mechanisms.plans}


@dataclass(frozen=True)
class Logs:
    """The `records` coded by a policy's schema, the same `as_read`, and their `rewards` [rows]. Sensitive."""

    records: Records
    as_read: Trajectories
    rewards: Floats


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
    can_decide: bool = True
    """If not, the gain's interval takes in 0 at every level."""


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

    def assess(self, logs: Logs, queries: Queries) -> Assessment: ...
