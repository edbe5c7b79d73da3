"""What kind of problem a random task is. Its number decides."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from numpy.random import Generator

UNITS_BY_HORIZON = {1: 40_000, 4: 16_000, 10: 8000, 30: 4000, 80: 2000, 200: 1200}


@dataclass(frozen=True)
class Design:
    horizon: int
    units: int
    stocks: int
    """Numbers that the actions fill and drain."""
    drivers: int
    """Numbers that drift by themselves."""
    facts: int
    """Numbers that never change."""
    modes: int
    """Values of a small category, which switches at random."""
    sites: int
    """Values of a large, lasting category, most of them rare."""
    blanks: float
    amounts: int
    """Continuous actions."""
    options: int
    """Values of the discrete action. At 1 there is none."""
    chance: float
    bends: Literal["linear", "smooth", "thresholds"]
    hidden: float
    """The spread of the units' lasting traits, which no column shows."""
    rewards: Literal["plain", "heavy", "rare", "outcome"]
    costs: bool
    """Rewards are negative, so that an ending is a goal and not a failure."""
    ends: bool
    skill: float
    breadth: float
    teams: int
    """Logged behaviours, each with habits and a skill of its own."""
    propensities: bool

    @classmethod
    def draw(cls, rng: Generator) -> Self:
        def one_of(*values: Any) -> Any:
            return values[rng.integers(len(values))]

        horizon = one_of(*UNITS_BY_HORIZON)
        amounts, options = one_of(
            (one_of(1, 1, 2, 4), 1), (0, one_of(2, 3, 5, 9)), (one_of(1, 2), one_of(2, 4))
        )
        rewards = one_of("plain", "plain", "heavy", "rare", "outcome")
        return cls(
            horizon=horizon,
            units=int(UNITS_BY_HORIZON[horizon] * one_of(0.5, 1, 1)),
            stocks=one_of(1, 2, 3),
            drivers=one_of(1, 2, 6),
            facts=one_of(0, 2, 5),
            modes=one_of(0, 3, 6),
            sites=one_of(0, 0, 0, 30, 200),
            blanks=one_of(0, 0, 0.03, 0.15),
            amounts=amounts,
            options=options,
            chance=one_of(0.05, 0.25, 0.6),
            bends=one_of("linear", "smooth", "thresholds"),
            hidden=one_of(0, 0.2, 0.5),
            rewards=rewards,
            costs=rewards != "outcome" and one_of(False, False, True),
            ends=horizon > 1 and one_of(False, True),
            skill=one_of(0, 0.25, 0.5),
            breadth=one_of(0.15, 0.35, 0.8),
            teams=one_of(1, 1, 3),
            propensities=not amounts and one_of(False, True),
        )

    def __str__(self) -> str:
        actions = "discrete" if not self.amounts else "continuous" if self.options == 1 else "mixed"
        ending = ("goal" if self.costs else "failure") if self.ends else "none"
        return (
            f"horizon={self.horizon} actions={actions} rewards={self.rewards} ending={ending} "
            f"bends={self.bends} sites={self.sites} skill={self.skill} breadth={self.breadth}"
        )
