"""The data of an estimate: read as the run read its own, and free of the units that it was trained on."""

import json
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from pdmbrl.common.console import warn
from pdmbrl.common.errors import UserError
from pdmbrl.config.estimate import EstimateConfig
from pdmbrl.config.inspect import InspectConfig
from pdmbrl.data.roles import listed
from pdmbrl.data.trajectories.checks import check_for_training
from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.data.trajectories.fingerprint import fingerprint, partitions
from pdmbrl.data.trajectories.load import DataSource
from pdmbrl.data.trajectories.memory import rereadable
from pdmbrl.data.trajectories.overlap import shares_records
from pdmbrl.estimates.aside import Coins
from pdmbrl.models.loading import read_guarantee
from pdmbrl.pipeline.aside import split_digest
from pdmbrl.pipeline.columns import refuse_unlisted_actions
from pdmbrl.pipeline.inputs import content_digest
from pdmbrl.pipeline.judged_runs import JudgedRun
from pdmbrl.pipeline.reading import read_data
from pdmbrl.pipeline.resets import without_resets
from pdmbrl.privacy.events import Event
from pdmbrl.privacy.ledger import Ledger
from pdmbrl.tasks.schema import Column, Schema
from pdmbrl.world.records import Records

_READING_KEYS = ("dataset", "env", "columns", "encoding", "date_format", "action_values", "categories")
_REMEDY = (
    "A policy looks better on its own training data than it is. Give logs of other units, or train with "
    "estimate=true, which sets some aside."
)


@dataclass(frozen=True)
class EstimateData:
    """All of it is sensitive. `fingerprint` and `partitions` are the ledger's, and of the whole dataset."""

    records: Records
    fingerprint: str
    partitions: dict[str, str]
    digest: str
    is_aside: bool

    @classmethod
    def read(cls, config: EstimateConfig, runs: list[JudgedRun], given: DataSource | None) -> "EstimateData":
        first = runs[0]
        if config.dataset is None and given is None and not _coins(first):
            raise UserError(f"Add dataset=FILE, with logs that {first.folder.path} was not trained on.")
        if config.dataset is None and given is None and first.start and first.start.facts.get("in_memory"):
            raise UserError(f"{first.folder.path} was given its data from Python. Pass it again as data=...")
        given = rereadable(given)
        reading = _reading(config, first, given)
        data, implied = read_data(reading, given), _implied_roles(reading, config, first)
        readings = {
            fingerprint(each): each for each in (*_as_the_holder_reads(reading, implied, given), data)
        }
        # Runs that are judged together were mostly trained on one file, which is then read once.
        overlaps = cache(partial(_overlaps, data))
        coins = {_aside_by(run, data, list(readings), overlaps) for run in runs}
        if len(coins) > 1:
            raise UserError("These runs did not set the same units aside. Judge them one at a time.")
        check_for_training(data, None, needs_transitions=False)
        if first.unit == "user" and data.owners is None:
            warn(f"{first.folder.path} protects owners, but {data.source} names none. Set columns.user.")
        records = Records(without_resets(_in_order(data, first.policy.schema), first.world.spaces.task()))
        refuse_unlisted_actions(records.data, first.policy.schema)
        if toss := coins.pop():
            records = toss.part(records, aside=True)
        known = _ledger_to_charge(list(readings), data, implied)
        return cls(records, known, partitions(readings[known]), content_digest(data), toss is not None)


def _coins(run: JudgedRun) -> Coins | None:
    aside = run.start.facts.get("aside") if run.start else None
    return Coins.stored_in(aside) if aside else None


def _training_keys(run: JudgedRun) -> dict[str, Any]:
    keys = {key: run.trained_with.get(key) for key in _READING_KEYS}
    return keys | {"env": run.world.env_id or keys["env"]}


def _reading(config: EstimateConfig, run: JudgedRun, data: DataSource | None) -> InspectConfig:
    keys = _training_keys(run)
    columns = keys["columns"] if run.start else _columns_of(run.policy.schema)
    given = {key: getattr(config, key) for key in ("dataset", "encoding", "date_format")}
    keys |= {key: value for key, value in given.items() if value is not None}
    keys |= {"dataset": config.dataset} if data is not None else {}
    columns = None if isinstance(data, Trajectories) else columns
    keys["columns"] = (columns or {}) | (config.columns or {})
    return InspectConfig(**keys)


def _implied_roles(reading: InspectConfig, config: EstimateConfig, run: JudgedRun) -> set[str]:
    """Those whose columns a release has chosen, and not the user. A ledger follows that choice."""
    named = {"obs", "action"} & (reading.columns or {}).keys()
    return set() if run.start else named - (config.columns or {}).keys()


def _as_the_holder_reads(
    reading: InspectConfig, implied: set[str], data: DataSource | None
) -> list[Trajectories]:
    """Without the implied roles, where it can be read so."""
    if implied:
        columns = {role: names for role, names in (reading.columns or {}).items() if role not in implied}
        with suppress(UserError):
            return [read_data(replace(reading, columns=columns), data)]
    return []


def _ledger_to_charge(fingerprints: list[str], data: Trajectories, implied: set[str]) -> str:
    """Of those of the data's readings: the one with a cap, or else the first that is in use."""
    keys = " and ".join(f"columns.{role}" for role in sorted(implied, reverse=True))
    capped = [name for name in fingerprints if Ledger(name).read().cap < math.inf]
    if len(capped) > 1:
        raise UserError(f"{data.source} has caps for two choices of its columns. Say which with {keys}.")
    in_use = [name for name in fingerprints if Ledger(name).path.exists()]
    if implied and not in_use:
        warn(
            f"The release chose the columns of {data.source}, and this begins a new ledger for them. If you "
            f"keep one for other columns or another order, its cap holds only when you give the same {keys}."
        )
    return [*capped, *in_use, *fingerprints][0]


def _columns_of(schema: Schema) -> dict[str, Any]:
    """The keys that someone else's release implies."""
    columns: dict[str, Any] = {"outcome": schema.outcome} if schema.outcome else {}
    for role, own in (("obs", schema.observations), ("action", schema.actions)):
        if not _is_numbered(own):
            columns[role] = [column.name for column in own]
    named = [column.name for column in (*schema.observations, *schema.actions) if column.has_names]
    return columns | ({"categorical": named} if named else {})


def _is_numbered(columns: tuple[Column, ...]) -> bool:
    """Whether they are the parts of one wide field, such as obs_0 and obs_1."""
    stem = columns[0].name.removesuffix("_0")
    return all(column.name == f"{stem}_{index}" for index, column in enumerate(columns))


def _aside_by(
    run: JudgedRun, data: Trajectories, known: list[str], overlaps: Callable[[str], bool]
) -> Coins | None:
    """The coins that mark the run's own units, if `data` is its own. Any other overlap is refused."""
    path = run.folder.path
    entries = {run_id: entry for name in known for run_id, entry in Ledger(name).read().entries.items()}
    if run.start is None:
        events = tuple(Event(**event.model_dump()) for event in read_guarantee(run.folder).events)
        # A method that reads the raw data has no events, so any such run on this data may be the one.
        is_own = any(
            entry.guarantee.events == events and (events or entry.guarantee.epsilon == math.inf)
            for entry in entries.values()
        )
    else:
        aside = run.start.facts.get("aside")
        if aside and aside["digest"] == split_digest(data):
            return _coins(run)
        assert run.origin
        is_own = run.origin.run_id in entries or (
            not run.start.facts.get("in_memory") and overlaps(json.dumps(_training_keys(run)))
        )
    if is_own:
        raise UserError(f"{data.source} holds records that {path} was trained on. {_REMEDY}")
    return None


def _overlaps(data: Trajectories, training_keys: str) -> bool:
    """With the file that those keys, in JSON, name, as far as that is still there to compare."""
    with suppress(UserError):
        return shares_records(read_data(InspectConfig(**json.loads(training_keys))), data)
    return False


def _in_order(data: Trajectories, schema: Schema) -> Trajectories:
    """With its columns in the policy's order."""
    own = Schema.of_numbers(
        data.observation_names or data.observation_dim, data.action_names or data.action_dim
    )
    seen = _places(data, "observations", own.observations, schema.observations)
    taken = _places(data, "actions", own.actions, schema.actions)
    if seen != sorted(seen):
        names = tuple(data.observation_names[place] for place in seen)
        observations, following = data.observations[:, seen], data.next_observations[:, seen]
        data = replace(data, observations=observations, next_observations=following, observation_names=names)
    if taken != sorted(taken):
        names = tuple(data.action_names[place] for place in taken)
        data = replace(data, actions=data.actions[:, taken], action_names=names)
    return data


def _places(data: Trajectories, kind: str, own: tuple[Column, ...], wanted: tuple[Column, ...]) -> list[int]:
    have, need = ([column.name.casefold() for column in columns] for columns in (own, wanted))
    if sorted(have) == sorted(need) and len(set(have)) == len(have):
        return [have.index(name) for name in need]
    if len(have) == len(need) and (len(have) == 1 or _is_numbered(own) or _is_numbered(wanted)):
        return list(range(len(have)))
    role = "obs" if kind == "observations" else "action"
    raise UserError(
        f"{data.source} has the {kind} {listed([column.name for column in own])}, but the policy has "
        f"{listed([column.name for column in wanted])}. Rename the columns, or choose them with "
        f"columns.{role}."
    )
