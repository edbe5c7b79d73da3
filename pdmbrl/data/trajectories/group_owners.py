"""Owners that an episode takes from the groups which hold it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from pdmbrl.data.people import owner_in_path, sign_of
from pdmbrl.data.trajectories.episode_lists import Episode
from pdmbrl.data.trajectories.fields import Field
from pdmbrl.data.trajectories.layout import Layout


def with_inherited_owner(
    source: str, episode: Episode, group: str, layout: Layout, above: Mapping[str, Callable[[], Field]]
) -> Episode:
    """With the fields `above` it that suggest a person or, failing any, the person whom `group` names."""
    if layout.reading.lenient:
        return episode
    added = {name: field for name, field in above.items() if name not in episode.names and sign_of(name)}
    if not (added or layout.names_role("user") or any(map(sign_of, episode.names))):
        owners = owner_in_path(group).items()
        added = {name: partial(Field.of, source, name, np.array(owner, object)) for name, owner in owners}
    return replace(
        episode,
        names=(*episode.names, *added),
        field=lambda name: added[name]() if name in added else episode.field(name),
    )
