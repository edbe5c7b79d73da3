"""`pdmbrl synthesize`: logs that a released model makes up, with all that it takes to read them."""

import json
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from pdmbrl.common.compute import exact_float32
from pdmbrl.common.console import track, warn
from pdmbrl.common.cores import shared_cores
from pdmbrl.common.destinations import PRIVACY_FILE
from pdmbrl.common.errors import UserError
from pdmbrl.common.text import without_references
from pdmbrl.config.synthesize import SynthesizeConfig
from pdmbrl.data.collecting.write import check_destination, table_names, write_dataset
from pdmbrl.data.limits import check_shape
from pdmbrl.data.roles import VECTOR_ROLES
from pdmbrl.data.trajectories.dataset import Trajectories, plain_schema
from pdmbrl.loading.releases import STATEMENT_FILE, open_release, read_guarantee
from pdmbrl.models.release import Release
from pdmbrl.models.world import Simulator
from pdmbrl.nets.modules import ModuleFactory
from pdmbrl.pipeline.recognition import MADE_UP
from pdmbrl.pipeline.reuse import digest
from pdmbrl.policy.playing import Played, logged_behaviour, play
from pdmbrl.runs.files import write_atomically
from pdmbrl.runs.folder import WORLD_MODEL_FILE, RunFolder
from pdmbrl.tasks.schema import Column, Schema
from pdmbrl.tasks.step_functions import StepFunction

_TABLES = ("csv", "parquet")
# Of the episodes that are played side by side, and of their values in one step.
_MOST_AT_ONCE, _MOST_VALUES = 4096, 1_000_000
# A cell that calls a function, or another program, when a spreadsheet opens it.
_CALL = re.compile(r"\s*[=+@-].*(\w\s*\(|\|)")
_PREFACE = """\
These logs are made up. No row is a real person's: a world model and a clone of the logged behaviour
drew them, from the files of one release alone, so its guarantee covers them, however many there are.
They repeat that model's errors, and they are no evidence of what a policy would really gain.

The statement of that release follows.

"""


@dataclass(frozen=True)
class Synthesized:
    """What `synthesize` wrote."""

    out: Path
    episodes: int
    transitions: int
    mean_return: float | None
    statement: Path
    private: bool
    keys: Path
    """The YAML file with which `train` and `inspect` read them."""
    schema: Path
    """The JSON file that names each column, with its kind and its values."""


@shared_cores()
@exact_float32()
def synthesize(
    config: SynthesizeConfig,
    *,
    dynamics: ModuleFactory | None = None,
    reward_fn: StepFunction | None = None,
    termination_fn: StepFunction | None = None,
) -> Synthesized:
    """Write logs of the cloned behaviour in a run's world model. It reads only the release, at no epsilon.

    Args:
        config: The settings, as on the command line.
        dynamics: The one that `train` was given, if any.
        reward_fn: Takes the place of the model's rewards.
        termination_fn: Takes the place of the model's terminations. Needed if `train` was given one.

    Raises:
        UserError: If the run has no world model or no clone, or a file would be overwritten.
    """
    SynthesizeConfig.require(config)
    out, format = check_destination(config.out, config.format)
    folder = RunFolder.open(config.run)
    release = open_release(config.run, config.env, dynamics, reward_fn, termination_fn)
    world = release.simulator
    if release.behaviour.clone is None:
        raise UserError(f"{config.run} has no clone of the logged behaviour. Give a run of method=private.")
    if format == "csv":
        _refuse_calls(world.schema)
    statement, privacy, keys, schema = beside = [
        out.absolute().with_name(f"{out.absolute().name}.{name}")
        for name in (STATEMENT_FILE, PRIVACY_FILE, "yaml", "schema.json")
    ]
    for path in filter(os.path.lexists, beside):
        raise UserError(f"{path} exists, and nothing is overwritten. Remove it, or choose another `out`.")
    if not (private := read_guarantee(folder).private):
        warn("This run is not private, and neither are the logs that it makes up.")
    data = _played(release, config.episodes, config.seed)
    _mend_masks(data, world.schema)
    data = _in_own_terms(data, world) if format in _TABLES else data
    # Its numbers are not people's, so the ledger must not take them for those of the real logs.
    population = MADE_UP + digest(folder.read_bytes(WORLD_MODEL_FILE))[:16]
    settings = {"dataset": without_references(str(config.out)), "population": population} | _keys(
        data, world, format in _TABLES
    )
    contents = {
        statement: _PREFACE.encode() + folder.read_bytes(STATEMENT_FILE),
        privacy: folder.read_bytes(PRIVACY_FILE),
        keys: yaml.safe_dump(settings, sort_keys=False, default_flow_style=None, allow_unicode=True).encode(),
        schema: f"{json.dumps(world.schema.model_dump(mode='json'), indent=1)}\n".encode(),
    }
    write_dataset(data, out, format)
    for path, content in contents.items():
        write_atomically(path, content)
    returns = data.returns()
    mean = None if returns is None else float(returns.mean())
    return Synthesized(out, data.episodes, data.steps, mean, statement, private, keys, schema)


def _refuse_calls(schema: Schema) -> None:
    """The names may be a stranger's. To escape one would make it another name."""
    columns = (*schema.observations, *schema.actions)
    names = [schema.outcome or "", *(str(name) for c in columns for name in (c.name, *(c.values or ())))]
    for name in filter(_CALL.match, names):
        raise UserError(f"A spreadsheet would run the name {name!r} in a CSV file. End `out` in .parquet.")


def _played(release: Release, count: int, seed: int) -> Trajectories:
    world, generator = release.simulator, torch.Generator().manual_seed(seed)
    size, actions = world.observation_dim, world.spaces.action_dim
    check_shape("The made-up logs", count * (1 if world.may_terminate else world.horizon), size, actions)
    actor, steps, rows = logged_behaviour(release, generator), [], 0
    at_once = max(1, min(_MOST_AT_ONCE, _MOST_VALUES // world.step_width))
    for first in track(range(0, count, at_once), "Making up episodes"):
        for step in play(world, actor, min(at_once, count - first), world.horizon, generator):
            frames, reached = step.states[:, :size].clone(), step.next_states[:, :size].clone()
            steps.append(step._replace(episodes=step.episodes + first, states=frames, next_states=reached))
            check_shape("The made-up logs", rows := rows + len(frames), size, actions)
    episodes = torch.cat([step.episodes for step in steps])
    order = episodes.argsort(stable=True)
    whole = {name: torch.cat([getattr(s, name) for s in steps])[order].numpy() for name in Played._fields}
    if not np.isfinite(whole["rewards"]).all():
        raise UserError(
            "The run's reward is not a finite number at some steps of its model. Give a run whose "
            "reward_formula is defined everywhere: from=RUN takes another at no cost in epsilon."
        )
    # A file cannot say how an environment's settings were changed.
    env = None if world.spaces.env_settings else world.env_id
    return Trajectories(
        whole["states"],
        whole["actions"],
        whole["rewards"] if world.gives_rewards else None,
        whole["next_states"],
        has_next=np.ones(rows, bool),
        terminated=whole["terminated"],
        offsets=np.cumsum([0, *episodes.bincount().tolist()]),
        action_bounds=(world.action_low, world.action_high),
        recorded_env_id=env,
        observation_space=world.schema.observation_space,
        action_space=world.schema.action_space,
    )


def _mend_masks(data: Trajectories, schema: Schema) -> None:
    """The model draws each flag by itself, and may leave no action allowed. The one that was taken is."""
    goes_on = np.setdiff1d(np.arange(data.steps), data.last_rows)
    for place, flags in schema.masks.items():
        is_taken = data.actions[:, place, None] == np.array(schema.actions[place].codes, np.float32)
        data.observations[:, flags] = (data.observations[:, flags] == 1) | is_taken
        reached = data.next_observations[:, flags] == 1
        reached[goes_on] = data.observations[goes_on + 1][:, flags]
        data.next_observations[:, flags] = reached


def _in_own_terms(data: Trajectories, world: Simulator) -> Trajectories:
    """For a table: with the columns' names, the categories' values, and a blank for any other value."""
    schema = world.schema
    for place, column in schema.categories.items():
        for frames in (data.observations, data.next_observations):
            frames[frames[:, place] == column.other, place] = np.nan
    spellings = {
        column.name: dict(zip(column.codes, map(str, column.codec.own_values), strict=True))
        for column in (*schema.observations, *schema.actions)
        if column.has_names
    }
    is_outcome_alone = not (schema.step_rewards or world.formula or world.reward_fn)
    return replace(
        data,
        observation_names=tuple(column.name for column in schema.observations),
        action_names=tuple(column.name for column in schema.actions),
        spellings=spellings,
        outcome=schema.outcome if is_outcome_alone else None,
        step_rewards=not is_outcome_alone,
        # Logs of single decisions never showed what came next.
        has_next=data.has_next & (data.steps > data.episodes),
    )


def _keys(data: Trajectories, world: Simulator, is_table: bool) -> dict[str, Any]:
    """Those with which `train` finds the schema of `world` in the file. Arrays hold a category's codes."""
    schema, plain = world.schema, plain_schema(data)
    roles: dict[str, Any] = table_names(data) if is_table else {}
    seen = dict(
        zip(roles.get("obs") or [c.name for c in plain.observations], schema.observations, strict=True)
    )
    taken = dict(zip(roles.get("action") or [c.name for c in plain.actions], schema.actions, strict=True))

    def values(columns: dict[str, Column]) -> dict[str, list[str]]:
        return {
            name: list(map(str, c.codec.own_values if is_table or not c.has_names else range(len(c.codes))))
            for name, c in columns.items()
            if c.codes
        }

    roles = {
        role: names if role in VECTOR_ROLES else without_references(names[0]) for role, names in roles.items()
    }
    roles["external"] = [name for name, column in seen.items() if column.external]
    roles["action_mask"] = [list(seen)[flag] for flags in schema.masks.values() for flag in flags]
    keys: dict[str, Any] = {
        "env": data.recorded_env_id,
        "columns": {role: names for role, names in roles.items() if names},
        "categories": values(seen),
        "action_values": values(taken),
        "periods": {name: column.period for name, column in seen.items() if column.period},
        "history": schema.history > 1 and schema.history,
    }
    if not data.recorded_env_id:
        for key, bounds in (("action_low", world.action_low), ("action_high", world.action_high)):
            keys[key] = [float(str(bound)) for bound in bounds[schema.continuous_actions]]
    return {key: value for key, value in keys.items() if value}
