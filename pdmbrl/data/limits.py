"""The largest dataset that is loaded. Readers check it against a file's header, before any value."""

import math
import os

from pdmbrl.common.errors import UserError

LIMIT_VARIABLE = "PDMBRL_MAX_DATASET_GIB"
DEFAULT_LIMIT_GIB = 8.0
MAX_FEATURES = 4096
GIB = 1 << 30


def check_bytes(source: str, size: int, what: str) -> None:
    """Refuse `size` bytes if they are past the limit. `what` says what takes them."""
    limit = _limit_gib()
    if size > limit * GIB:
        raise UserError(
            f"{source} is too large: {what} would take {size / GIB:.3g} GiB of memory, and the limit is "
            f"{limit:g} GiB. Use fewer episodes, or raise the limit with the variable {LIMIT_VARIABLE}."
        )


def check_shape(source: str, steps: int, observation_dim: int, action_dim: int) -> None:
    """Refuse a dataset of this shape if it is empty, too wide or too large."""
    if steps == 0:
        raise UserError(f"{source} is empty: it holds no steps. Export the data again.")
    for name, width in (("observations", observation_dim), ("actions", action_dim)):
        if not 0 < width <= MAX_FEATURES:
            raise UserError(
                f"{source}: the {name} have {width:,} values a step, and the limit is 1 to {MAX_FEATURES:,}. "
                "Store a vector of features for each step; images are not supported."
            )
    check_bytes(source, 4 * steps * (2 * observation_dim + action_dim + 1), f"its {steps:,} steps")


def _limit_gib() -> float:
    text = os.environ.get(LIMIT_VARIABLE) or str(DEFAULT_LIMIT_GIB)
    try:
        limit = float(text)
    except ValueError:
        limit = math.nan
    if not limit > 0:
        raise UserError(f"{LIMIT_VARIABLE} is {text!r}. Set it to a positive number of GiB.")
    return limit
