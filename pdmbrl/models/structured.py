"""What `predict` takes from an environment, real or a world model, and what it gives to one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector.utils import batch_space, iterate

from pdmbrl.common.errors import UserError
from pdmbrl.models.predicting import labels_of
from pdmbrl.tasks.schema import Schema
from pdmbrl.tasks.structure import Structure


def observed_columns(observation: Any, schema: Schema) -> Any:
    """An environment's observation as [columns], or a batch as [rows, columns]. Anything else, as it is."""
    space = schema.observation_space
    if space is None or (not space.is_nested and _is_columns(observation, space)):
        return observation
    if (columns := space.rows(observation)) is not None:
        return columns
    if (
        isinstance(observation, Mapping)
        and any(part.path[0] in observation for part in space.parts if part.path)
        and not all(column.name in observation for column in schema.observations)
    ):
        raise UserError(
            f"The observation must hold {space.described()}: one of each, or batches of one length. It has "
            f"the keys {', '.join(map(str, list(observation)[:12]))}."
        )
    return observation


def are_states(observation: Any, schema: Schema) -> bool:
    """Whether these are a world model's vectors, which hold each name's place, and any history too."""
    if not isinstance(observation, np.ndarray) or observation.ndim not in (1, 2):
        return False
    if observation.dtype != np.float32 or observation.shape[-1] != schema.state_dim:
        return False
    named = {place: column for place, column in schema.categories.items() if column.has_names}
    are_places = (np.isin(observation[..., place], [c.other, *c.codes]).all() for place, c in named.items())
    return schema.history > 1 or (bool(named) and all(are_places))


def own_actions(actions: np.ndarray, schema: Schema, one_for_each_row: bool) -> Any:
    """[act] or [rows, act] as the environment takes them, if the policy knows its action space.

    Gymnasium holds a batch of Dict or Tuple actions by part, and Stable-Baselines3 `one_for_each_row`.
    """
    space = schema.action_space
    if space is None or not space.is_declared:
        return actions
    values = space.values(actions)
    if space.is_nested and actions.ndim == 2 and one_for_each_row:
        return np.fromiter(iterate(batch_space(space.space), values), object, len(actions))
    return values


def _is_columns(observation: Any, space: Structure) -> bool:
    """Whether it is a table, or one-hot. Only its type tells that from a batch of as many discrete values."""
    if labels_of(observation) is not None:
        return True
    if not space.parts[0].one_hot:
        return False
    array = np.asarray(observation)
    return array.dtype.kind == "f" and array.shape[-1:] == (space.width,)
