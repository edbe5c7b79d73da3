"""Where no command may write."""

from os.path import lexists
from pathlib import Path

from pdmbrl.common.errors import UserError

RUN_IDENTITY, FORMAT_FILE, PRIVACY_FILE = Path("sensitive", "run.json"), "format.json", "privacy.json"


def refuse_inside_release(out: Path) -> None:
    """Whatever lies in a release would be published with it."""
    for place in (resolved := out.resolve(), *resolved.parents):
        is_a_runs = place.name == "release" and lexists(place.parent / RUN_IDENTITY)
        if is_a_runs or (lexists(place / FORMAT_FILE) and lexists(place / PRIVACY_FILE)):
            raise UserError(
                f"{out} is inside the release {place}, which holds only what its run made. "
                "Choose another `out`."
            )
