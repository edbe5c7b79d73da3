"""Amounts that a policy gives and the logs never do, as where those who acted kept to a cap."""

import math

import numpy as np

from pdmbrl.estimates.features import Decisions
from pdmbrl.estimates.queries import Queries
from pdmbrl.estimates.steps import Steps

_BINS = 32
# Amounts that the policy gives this many times as often as the logs, which hardly show them, are outside.
_RATIO = 5.0


def outside_share(decisions: Decisions, steps: Steps, queries: Queries) -> float:
    """The noised share of the policy's steps with an amount above or below all that the logs clearly show."""
    amounts = np.hstack([decisions.logged.amounts, decisions.own.amounts])
    if not (slots := amounts.shape[1]):
        return 0.0
    units = steps.records.row_units
    bins = (np.nan_to_num(amounts + 1) * _BINS / 2).astype(np.int64).clip(0, _BINS - 1) + _BINS * np.arange(
        slots
    )
    votes = np.repeat(1 / np.bincount(units)[units], slots)[:, None]
    bound = math.sqrt(slots * (0.3 + 0.7 / steps.rows))
    table = queries.tally("support", np.repeat(units, slots), bins.ravel(), votes, slots * _BINS, bound)
    noise, shares = queries.tally_noise("support", bound), [0.0]
    for logged, own in table.reshape(2, -1, _BINS).swapaxes(0, 1):
        if not len(shown := np.flatnonzero(logged > 2.5 * noise)):
            continue
        is_outside = ((np.arange(_BINS) < shown[0]) | (np.arange(_BINS) > shown[-1])) & (own > 2.5 * noise)
        surplus = own[is_outside].sum() - _RATIO * max(logged[is_outside].sum(), 0.0)
        shares.append(surplus / max(own.sum(), queries.count / 2))
    return min(max(shares), 1.0)
