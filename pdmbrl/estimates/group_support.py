"""How far a policy goes beyond each group's own logs. A dose that is usual for most may be new to a few."""

import math
from dataclasses import replace

import numpy as np

from pdmbrl.estimates.doubly_robust import Footing, Support
from pdmbrl.estimates.groups import Groups
from pdmbrl.estimates.queries import Queries
from pdmbrl.estimates.rare_values import BINS, bins_of
from pdmbrl.privacy.statistics import Floats
from pdmbrl.stages.shared.steps import Steps, Table

# In deviations of the noise: what a bin needs to count as shown, and what a group's share needs to differ
# from that of all.
_SHOWN, _DIFFERS = 3.0, 1.5
# Past the amounts that they clearly show, the logs speak for this many times the steps that they have there.
_RATIO = 2.0


def support_by_group(footing: Footing, groups: Groups, steps: Steps, queries: Queries) -> list[Support]:
    whole, amounts = footing.support, (footing.decisions.logged.amounts, footing.decisions.own.amounts)
    outside = (
        _outside(*amounts, groups, steps, queries) if amounts[0].shape[1] else np.zeros_like(steps.times)
    )
    values = np.column_stack([footing.weights.beyond, outside, footing.drifts])
    weights = np.array([0.5, 1.0 if amounts[0].shape[1] else 0.01, 0.5 if whole.drifted else 0.01])
    found = groups.step_shares(values, np.array([1, _RATIO, 1]), weights, queries, "group_support")
    shares = nearest_to_all(np.array([whole.unlikely, whole.outside, whole.drifted]), *found)
    return [
        replace(
            whole,
            unlikely=unlikely,
            outside=outside,
            drifted=min(drifted, whole.drifted / share),
            share=share,
        )
        for (unlikely, outside, drifted), share in zip(shares.tolist(), groups.shares.tolist(), strict=True)
    ]


def nearest_to_all(usual: Floats | float, means: Floats | float, errors: Floats | float) -> Floats:
    """A group's share is the `usual` one, as far as its own noisy measure allows."""
    return np.asarray(np.clip(usual, means - _DIFFERS * errors, means + _DIFFERS * errors)).clip(0, 1)


def _outside(logged: Table, own: Table, groups: Groups, steps: Steps, queries: Queries) -> np.ndarray:
    """[rows]: 1 where the policy's amounts lie outside what the group's logs clearly show, less `_RATIO`
    where the logged ones do. Both are [rows, columns].
    """
    units, places, columns = steps.records.row_units, groups.row_places, logged.shape[1]
    size, logged_bins = len(groups.names) + 1, bins_of(logged)
    bins = logged_bins + BINS * (columns * places[:, None] + np.arange(columns))
    votes = np.repeat(1 / np.bincount(units)[units], columns)[:, None]
    bound = math.sqrt(columns * (0.3 + 0.7 / steps.rows))
    table = queries.tally(
        "group_support", np.repeat(units, columns), bins.ravel(), votes, size * columns * BINS, bound
    )
    # Where no bin is shown, these are the first and the last, and nothing is outside.
    is_shown = table.reshape(size, columns, BINS) > _SHOWN * queries.tally_noise("group_support", bound)
    lowest, highest = is_shown.argmax(2)[places], BINS - 1 - is_shown[..., ::-1].argmax(2)[places]
    reached, usual = (((each < lowest) | (each > highest)).any(1) for each in (bins_of(own), logged_bins))
    return np.asarray(reached - _RATIO * usual)
