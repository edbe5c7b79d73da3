"""Up to release e8c2dc2, every last row of a Minari set in Arrow passed for padding. Ledgers know it so."""

from dataclasses import replace

import numpy as np

from pdmbrl.data.trajectories.dataset import Flags, Trajectories
from pdmbrl.data.trajectories.fingerprint import digests


def with_earlier_digests(data: Trajectories, unpadded: Flags) -> Trajectories:
    """`unpadded` [N] marks the last rows that are steps."""
    lengths = data.lengths - unpadded[data.last_rows]
    if not lengths.any():
        return data
    earlier = replace(
        data,
        observations=data.observations[~unpadded],
        actions=data.actions[~unpadded],
        offsets=np.append(0, np.cumsum(lengths[lengths > 0])),
        owners=None if data.owners is None else np.unique(data.owners[lengths > 0], return_inverse=True)[1],
    )
    stored = digests(earlier)
    return replace(data, stored_digests={unit + own: stored[unit] for unit, own in digests(data).items()})
