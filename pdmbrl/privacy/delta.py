"""A delta that suits the number of units. A method that published one unit at random would have 1 / units."""

from decimal import ROUND_DOWN, Context

from pdmbrl.common.console import warn

DEFAULT_DELTA = 1e-5
_OF_ONE_UNIT = 0.1


def delta_for(given: float | None, count: float) -> float:
    """Unless it is `given`: a tenth of 1 / `count`, rounded down to one digit, and at most 1e-5.

    It is published with a release, so for that `count` must be the noised number of units.
    """
    if given is not None:
        return given
    return min(
        DEFAULT_DELTA, float(Context(1, ROUND_DOWN).create_decimal(f"{_OF_ONE_UNIT / max(count, 1):e}"))
    )


def warn_of_large_delta(given: float | None, units: int) -> None:
    """For the holder's terminal, before any budget is claimed."""
    if given is not None and round(given * units, 9) > _OF_ONE_UNIT:
        warn(
            f"privacy.delta={given:g} is large for {units:,} units: such a guarantee allows some of them to "
            f"be published outright. Leave it out, which gives about {delta_for(None, units):g}."
        )
