"""Where no command may write."""

from os.path import lexists
from pathlib import Path

from pdmbrl.common.errors import UserError


def refuse_inside_release(out: Path) -> None:
    """Whatever lies in a release would be published with it."""
    for place in (resolved := out.resolve(), *resolved.parents):
        is_a_runs = place.name == "release" and lexists(place.parent / "sensitive" / "run.json")
        if is_a_runs or (lexists(place / "format.json") and lexists(place / "privacy.json")):
            raise UserError(
                f"{out} is inside the release {place}, which holds only what its run made. "
                "Choose another `out`."
            )
