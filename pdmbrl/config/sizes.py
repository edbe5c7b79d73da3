"""Products of settings that are each within their limit, and together would exhaust memory."""

from collections.abc import Sequence

from pdmbrl.common.errors import UserError
from pdmbrl.config import limits


def check_size(size: int, limit: int, what: str, keys: str) -> None:
    """Refuse `size` of `what`, which follows from the settings `keys`, if it is past `limit`."""
    if size > limit:
        raise UserError(f"{keys} would make {size:,} {what}, and the limit is {limit:,}. Lower one of them.")


def check_network(keys: str, widths: Sequence[int], networks: int = 1, rows: int = 1) -> None:
    """Refuse `networks` with these layer `widths`, which take `rows` at once, if they are too large."""
    check_size(networks, limits.MAX_NETWORKS, "networks", keys)
    check_size(limits.count_weights(widths, networks), limits.MAX_WEIGHTS, "weights", keys)
    check_size(rows * networks * sum(widths), limits.MAX_ACTIVATIONS, "hidden values in one pass", keys)
