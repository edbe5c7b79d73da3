"""Logged rows as the states and actions of a schema. Each episode is coded from its own cells alone."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from pdmbrl.data.trajectories.dataset import Floats, Trajectories
from pdmbrl.models.encoder import Encoder
from pdmbrl.stages.shared.category_values import Spellings, codes, spellings_of
from pdmbrl.tasks.schema import Column


def coded(data: Trajectories, encoder: Encoder) -> Trajectories:
    """Observations become whole states, in which a missing value is the one last seen.

    Next observations stay frames, and stay missing where they are.
    """
    schema, books = encoder.schema, spellings_of(data)
    frames, following = (
        _coded(part, schema.observations, books[0]) for part in (data.observations, data.next_observations)
    )
    frames, actions = _carried_forward(frames, data), _coded(data.actions, schema.actions, books[1])
    states = frames if schema.history == 1 else _with_history(frames, actions, data, encoder)
    return replace(data, observations=states, actions=actions, next_observations=following, spellings={})


def _coded(table: Floats, columns: Sequence[Column], books: Sequence[Spellings]) -> Floats:
    categories = [index for index, column in enumerate(columns) if column.is_category]
    table = table.copy() if categories else table
    for index in categories:
        table[:, index] = codes(table[:, index], columns[index], books[index])
    return table


def _carried_forward(frames: Floats, data: Trajectories) -> Floats:
    columns = [index for index in range(frames.shape[1]) if np.isnan(frames[:, index].min())]
    filled = frames.copy() if columns else frames
    for index in columns:
        is_source = ~np.isnan(frames[:, index])
        is_source[data.offsets[:-1]] = True
        filled[:, index] = frames[np.maximum.accumulate(np.where(is_source, np.arange(data.steps), 0)), index]
    return filled


def _with_history(frames: Floats, actions: Floats, data: Trajectories, encoder: Encoder) -> Floats:
    """A history starts afresh with its episode, and after a gap."""
    rows, begins = np.arange(data.steps), np.append(True, data.gaps[:-1])
    begins[data.offsets[:-1]] = True
    firsts, size = np.maximum.accumulate(np.where(begins, rows, 0)), frames.shape[1]
    opening = encoder.first_states(torch.zeros(1, size, device=encoder.centre.device))
    idle = opening[:, -data.action_dim :].cpu().numpy()
    states = np.empty((data.steps, opening.shape[1]), np.float32)
    states[:, :size] = frames
    for lag, first in enumerate(range(size, states.shape[1], size + data.action_dim), 1):
        earlier, step = np.maximum(rows - lag, firsts), states[:, first : first + size + data.action_dim]
        step[:, :size] = frames[earlier]
        step[:, size:] = np.where((rows - lag < firsts)[:, None], idle, actions[earlier])
    return states
