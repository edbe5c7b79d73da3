"""What a Minari set holds beside its steps: each episode's metadata and its infos."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pdmbrl.common.errors import UserError
from pdmbrl.data.limits import check_unpacked
from pdmbrl.data.people import find_owner
from pdmbrl.data.roles import ABSENT, role_of_key
from pdmbrl.data.trajectories.array_roles import plain_role
from pdmbrl.data.trajectories.episode_lists import Episode
from pdmbrl.data.trajectories.layout import LAYOUT_KEYS, Layout

_ROLES = ("user", "propensity")


def annotation_roles(source: str, episodes: Sequence[Episode], layout: Layout) -> dict[str, list[str]]:
    """The entries that hold the owner and the propensities, the only roles that can be mapped here."""
    keys = [key for key in layout.keys_given() if key != "final_obs"]
    if others := [key for key in keys if key in LAYOUT_KEYS or role_of_key(key) not in _ROLES]:
        raise UserError(f"{source} is a Minari dataset, whose fields are fixed. Remove columns.{others[0]}.")
    names = sorted({name for episode in episodes for name in episode.names})
    chosen = {role_of_key(key): "".join(value) for key, value in layout.columns.items()}
    if "user" not in chosen:
        usual = [name for name in names if plain_role(name, {}) == "user"]
        found = usual if layout.reading.lenient else find_owner(source, names, {"user": usual})
        chosen["user"] = found[0] if found else ABSENT
    chosen = {
        role: f"infos/{name}" if name not in names and f"infos/{name}" in names else name
        for role, name in chosen.items()
        if name != ABSENT
    }
    for name in chosen.values():
        if lacking := next((episode for episode in episodes if name not in episode.names), None):
            raise UserError(f"{source}: the metadata of episode {lacking.label} has no {name!r}. Add it.")
    return {role: [name] for role, name in chosen.items()}


def arrow_info_paths(columns: Iterable[pa.Field], parent: str = "") -> Iterator[str]:
    """Such as `infos/user_id`, for the columns of an episode's table."""
    for column in (column for column in columns if parent or column.name == "infos"):
        if pa.types.is_struct(column.type):
            yield from arrow_info_paths(column.type, f"{parent}{column.name}/")
        else:
            yield parent + column.name


def arrow_info(source: str, files: Any, path: str, file_bytes: int) -> NDArray[Any]:
    """[T + 1, width] one info of an episode's `pyarrow.dataset`, the reset's first."""
    check_unpacked(source, 8 * files.count_rows(), file_bytes)
    column = files.to_table({"info": pc.field(*path.split("/"))}, use_threads=False)["info"].combine_chunks()
    flat = column.flatten() if hasattr(column, "value_lengths") else column
    return np.asarray(flat.to_numpy(zero_copy_only=False)).reshape(len(column), -1)
