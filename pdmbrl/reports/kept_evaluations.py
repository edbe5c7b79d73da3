"""The evaluations that `compare` keeps, so that it makes each once."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pdmbrl.common.errors import UserError
from pdmbrl.common.folders import home
from pdmbrl.runs import files
from pdmbrl.runs.checksums import file_digest
from pdmbrl.runs.home_files import write_in_home
from pdmbrl.runs.limits import MAX_TEXT_BYTES


class KeptEvaluations:
    """The file comes with the folder, and a stranger could fill it with any returns.

    So it is believed only while it has the digest that was noted in the user's home when it was written.
    """

    def __init__(self, root: Path) -> None:
        # It can hold returns of runs that are not private, so it stays out of what may be published.
        self._path = root / ".evaluations.json"
        self._note = home() / "evaluations" / hashlib.sha256(os.fsencode(root.resolve())).hexdigest()
        self._values: dict[str, Any] = {}
        with suppress(UserError):
            files.check_plain_file(root, self._path, MAX_TEXT_BYTES)
            if file_digest(self._path) == files.read_json(self._note):
                self._values = files.read_json(self._path)

    def get(self, key: str, compute: Callable[[], Any]) -> Any:
        if key not in self._values:
            self._values[key] = compute()
            with suppress(UserError):  # What cannot be kept is only made again.
                files.write_json(self._path, self._values)
                write_in_home(self._note, files.to_json(file_digest(self._path)).encode())
        return self._values[key]
