"""What a run names outside its folder. That is followed only in a run that the user made."""

import filecmp
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pdmbrl.common.errors import UserError
from pdmbrl.runs import ownership
from pdmbrl.runs.checksums import file_digest
from pdmbrl.runs.folder import WORLD_MODEL_FILE, RunFolder

_DEMO = re.compile(r"demo(-\d{1,5})?(-seed\d{1,9})?")
# Settings whose values are files, folders or things to download. A resumed run finds the first kind anywhere.
_MOVABLE_PLACES = ("dataset", "from_run", "reward", "public.dataset", "preferences", "queries")
_FIXED_PLACES = ("text.encoder", "text.reference", "text.cache")
_ENVIRONMENTS = ("env", "public.env")


def started_with(folder: RunFolder) -> dict[str, Any]:
    """The settings that the run began with. Empty for a bare release, or where sensitive/ is closed."""
    start = folder.saved_settings()
    return dict(start.config) if start else {}


def is_demo(dataset: object) -> bool:
    """The demo is generated, so to name it is to name nothing outside."""
    return dataset is None or (isinstance(dataset, str) and _DEMO.fullmatch(dataset) is not None)


def own_origin(folder: RunFolder) -> RunFolder | None:
    """The user's own run that fitted the world model in `folder`, which may be that folder. Else None."""
    visited = set()
    while (source := started_with(folder).get("from_run")) and folder.is_own():
        # A run that was moved into its origin's place leads back to itself.
        if source in visited or not RunFolder.is_run(source):
            return None
        visited.add(source)
        folder = RunFolder.open(source).whole()
    if source:
        return _early_origin(folder)
    return folder if folder.is_own() else None


def _early_origin(folder: RunFolder) -> RunFolder | None:
    """Early `from=` runs are recorded nowhere. The ledger leads to their origins: what they say may not."""
    if not folder.has(WORLD_MODEL_FILE):
        return None
    for run_id, place in ownership.early_runs().items():
        with suppress(UserError, OSError):
            origin = RunFolder.open(place)
            same = filecmp.cmp(folder.release / WORLD_MODEL_FILE, origin.release / WORLD_MODEL_FILE, False)
            if same and origin.run_id == run_id and not started_with(origin).get("from_run"):
                return origin
    return None


def own_env(folder: RunFolder) -> str | None:
    """The environment that the user named, for this run or for their run whose model it reuses."""
    folder = folder.whole()
    if folder.is_own():
        if env := started_with(folder).get("env"):
            return str(env)
        model = folder.release / WORLD_MODEL_FILE
        if folder.has(WORLD_MODEL_FILE) and (env := ownership.recorded_env(file_digest(model))):
            return env
    origin = own_origin(folder)
    return started_with(origin).get("env") if origin else None


def refuse_unnamed(folder: RunFolder, named: Mapping[str, Any]) -> None:
    """Before a run's saved settings are taken up: of a stranger's, the user must name each place and module.

    named: the settings that the user gave, with groups as nested mappings.
    """
    saved = started_with(folder)
    if not saved or folder.is_own():
        return
    vouched = _early_reuse(folder, saved)
    for key in (*_MOVABLE_PLACES, *_FIXED_PLACES, *_ENVIRONMENTS):
        value, given = _setting(saved, key), _setting(named, key)
        if value in (None, given, vouched.get(key)) or (key in _MOVABLE_PLACES and given is not None):
            continue
        if (key == "dataset" and is_demo(value)) or (key in _ENVIRONMENTS and ":" not in str(value)):
            continue
        name = key.removesuffix("_run")
        raise UserError(
            f"The run in {folder.path} began with {name}={value}, but it was not made with this "
            f"PDMBRL_HOME, so what it names is not opened unasked. If you trust that, give {name}= yourself."
        )


def _early_reuse(folder: RunFolder, saved: Mapping[str, Any]) -> dict[str, Any]:
    """Those settings of an early `from=` run that lead to the user's own early runs."""
    if not saved.get("from_run"):
        return {}
    places = [str(place) for place in ownership.early_runs().values()]
    source = saved["from_run"]
    origin = (
        RunFolder.open(source) if source in places and RunFolder.is_run(source) else _early_origin(folder)
    )
    if origin is None or not origin.is_own():
        return {}
    reward = saved.get("reward") if saved.get("reward") in places else None
    return started_with(origin) | {"from_run": source, "reward": reward}


def _setting(settings: Mapping[str, Any], key: str) -> Any:
    group, _, name = key.rpartition(".")
    holder = settings.get(group) if group else settings
    return holder.get(name) if isinstance(holder, Mapping) else None
