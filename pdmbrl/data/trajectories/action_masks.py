"""The flags that `columns.action_mask` names. Those that are no observations yet become the last ones."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from pdmbrl.common.errors import UserError
from pdmbrl.data.roles import NO_OBSERVATION, natural_key
from pdmbrl.data.trajectories.dataset import Trajectories, plain_schema
from pdmbrl.data.trajectories.fields import Field
from pdmbrl.data.trajectories.fingerprint import digests
from pdmbrl.data.trajectories.steps import Steps, Values

# Begins the keys of `Steps.values` that hold flags, each [N, width].
FLAGS = "flags/"


def flags_of_fields(fields: Mapping[str, Field], steps: int, is_one_episode: bool) -> Values:
    """One episode's flags may go on to its final observation, as Gymnasium's infos do."""
    for field in fields.values():
        rows = field.rows if is_one_episode and field.rows == steps + 1 else steps
        field.require_shape(rows, field.width, "the actions")
    return {FLAGS + name: field.floats(missing=True)[:steps] for name, field in fields.items()}


def with_flags_observed(data: Trajectories, steps: Steps, env: str | None) -> Trajectories:
    """`data` was made of `steps`. It keeps its digests, and so its ledger."""
    stored = {key.removeprefix(FLAGS): own for key, own in steps.values.items() if key.startswith(FLAGS)}
    if not stored:
        return data
    if (env := env or data.env_id) and env.lower() != "none":
        raise UserError(
            f"The observations of {env} do not hold columns.action_mask, which the policy needs at every "
            "step. Set env=none, or observe the mask as a part of a Dict."
        )
    paths = sorted(stored, key=natural_key)
    names = [name for path in paths for name in _names(path, stored[path].shape[1])]
    flags = np.hstack([stored[path] for path in paths])
    following = np.where(data.has_next[:, None], np.roll(flags, -1, 0), flags)
    following[data.last_rows[data.has_next[data.last_rows]]] = np.nan
    seen = data.observation_names or [column.name for column in plain_schema(data).observations]
    kept = slice(0 if list(seen) == [NO_OBSERVATION] else None)
    whole = replace(
        data,
        observations=np.hstack([data.observations[:, kept], flags]),
        next_observations=np.hstack([data.next_observations[:, kept], following]),
        observation_names=(*seen[kept], *names),
        observation_space=None,
        stored_digests={},
    )
    earlier = digests(data)
    return replace(whole, stored_digests={unit + own: earlier[unit] for unit, own in digests(whole).items()})


def _names(path: str, width: int) -> Sequence[str]:
    name = path.removeprefix("infos/")
    return [name] if width == 1 else [f"{name}_{index}" for index in range(width)]
