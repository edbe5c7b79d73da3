"""Which runs the user made, by the records in their own PDMBRL_HOME. Nothing in a run's folder can prove it.

`runs/ID/DIGEST` there says that the user began the run ID with the settings that have that digest.
Runs from before these records are known by their entries in the ledger.
"""

import re
from contextlib import suppress
from pathlib import Path

from pdmbrl.common.errors import UserError
from pdmbrl.common.folders import home
from pdmbrl.runs import files
from pdmbrl.runs.home_files import make_home_folder, write_in_home


def record_start(run_id: str, digest: str) -> None:
    with suppress(UserError):  # Without a home to write to, the run works as a stranger's would.
        write_in_home(_records(run_id) / digest, b"")


def record_stranger(run_id: str) -> None:
    """Resuming a stranger's run enters it in the ledger, which must not make it pass for the user's."""
    make_home_folder(_records(run_id))


def made_here(run_id: str, digest: str) -> bool:
    if _records(run_id).exists():
        return (_records(run_id) / digest).exists()
    return run_id in early_runs()


def record_env(model_digest: str, env: str) -> None:
    """Note that the user's own run, or the user, named `env` for the world model with this SHA-256."""
    with suppress(UserError):
        write_in_home(home() / "environments" / model_digest, files.to_json(env).encode())


def recorded_env(model_digest: str) -> str | None:
    path = home() / "environments" / model_digest
    return str(files.read_json(path)) if path.exists() else None


def early_runs() -> dict[str, Path]:
    """The runs that only the ledger knows, by their ids, with the places where they were made."""
    places = {}
    for ledger in sorted((home() / "ledger").glob("*.json")):
        with suppress(UserError, AttributeError, KeyError, TypeError):  # `pdmbrl ledger` explains damage.
            for run_id, entry in files.read_json(ledger)["runs"].items():
                if not _records(run_id).exists():
                    places[run_id] = Path(re.sub(r"^\w+ in ", "", entry["label"]))
    return places


def _records(run_id: str) -> Path:
    return home() / "runs" / run_id
