"""One value in Hydra's override syntax. `config.checking` turns it into the type that its key declares."""

import re
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, islice
from pathlib import Path
from types import NoneType
from typing import Any, get_origin

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, RangeSweep
from hydra.errors import HydraException

from pdmbrl.common.errors import UserError
from pdmbrl.config import checking
from pdmbrl.config.checking import alternatives, describe, shown
from pdmbrl.config.limits import MAX_SWEEP_JOBS, MAX_YAML_NESTING
from pdmbrl.config.schema_keys import Values

_QUOTES = ("'", '"')
_SWEEP_SYNTAX = re.compile(r"""['"[{]|(choice|range|sort|shuffle|tag|glob|interval)\(""")
_ITEM = re.compile(r"""\s*"(?:\\.|[^"\\])*"\s*|\s*'(?:\\.|[^'\\])*'\s*|(?:\\.|[^,\\])+""", re.DOTALL)


class Typed(str):
    """A value as it was typed on the command line, not yet parsed."""


def convert(name: str, value: Any, annotation: Any) -> Any:
    if not isinstance(value, Typed):
        return checking.convert(name, value, annotation)
    text = str(value)
    if not text:
        raise UserError(f"`{name}` must be {describe(annotation)}, but is empty. Give it a value.")
    if not takes_text(annotation):
        refuse_deep_brackets(f"`{name}`", text)
        if (override := parse(text)) is not None and override.is_sweep_override():
            raise UserError(
                f"`{name}` must be {describe(annotation)}, not {shown(text)}. "
                "To run once for each of several values, add -m."
            )
    return checking.convert(name, _reading(text, annotation), annotation)


def takes_text(annotation: Any) -> bool:
    return bool({str, Path} & set(alternatives(annotation)))


def sweep_values(name: str, text: str, annotation: Any) -> list[str]:
    """The values that `1,3,8` or `range(3)` stands for, or the text alone if it is no sweep."""
    if takes_text(annotation) and not _SWEEP_SYNTAX.match(text):
        with suppress(OSError):
            if Path(text).exists():
                return [text]
        return re.split(r"\s*,\s*", text) if "," in text else [text]
    if (override := parse(text)) is None or not override.is_sweep_override():
        return [text]
    try:
        # Counted first, since Hydra writes a range out in order to shuffle it.
        sweep = override.value()
        if isinstance(sweep, RangeSweep):
            check_job_count(sum(1 for _ in islice(sweep.range(), MAX_SWEEP_JOBS + 1)))
        return list(override.sweep_string_iterator())
    except UserError:
        raise
    except (HydraException, ValueError, ArithmeticError) as error:
        raise UserError(
            f"The values of {name}={text} cannot be listed. Write them out, as in 1,3,8, or give "
            "range(START,STOP,STEP) with a step other than 0."
        ) from error


def check_job_count(jobs: int) -> None:
    if jobs > MAX_SWEEP_JOBS:
        raise UserError(
            f"The sweep is too large: the limit is {MAX_SWEEP_JOBS:,} jobs. Give fewer values, or split it."
        )


def refuse_deep_brackets(subject: str, text: str) -> None:
    if _is_too_deep(text):
        raise UserError(f"{subject} is nested past the limit of {MAX_YAML_NESTING} levels. Flatten it.")


def _is_too_deep(text: str) -> bool:
    steps = (1 if bracket in "[{(" else -1 for bracket in re.findall(r"[][{}()]", text))
    return any(depth > MAX_YAML_NESTING for depth in accumulate(steps))


@lru_cache(maxsize=1024)  # A sweep parses the same values for every job.
def parse(text: str) -> Override | None:
    """None if Hydra cannot read `text`."""
    if _is_too_deep(text):
        return None
    try:
        return OverridesParser.create().parse_override(f"key={text}")
    except (HydraException, ValueError, RecursionError):
        return None


def _reading(text: str, annotation: Any) -> Any:
    """What Hydra makes of `text`. A key that takes text gets it as typed, so a path needs no escaping."""
    if (override := parse(text)) is None or override.is_sweep_override():
        return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in _QUOTES else text
    if (parsed := override.value()) is None:
        return None if NoneType in alternatives(annotation) else text
    if isinstance(parsed, list) and any(get_origin(kind) is tuple for kind in alternatives(annotation)):
        return parsed
    if isinstance(parsed, list) and annotation == Values:
        return _names(text, parsed)
    if isinstance(parsed, list) and any(get_origin(kind) is list for kind in alternatives(annotation)):
        # A list without quotes may as well be one name, such as `[kg]`, so whoever takes text splits it.
        return parsed if set(_QUOTES) & set(text) or not takes_text(annotation) else text
    return text if takes_text(annotation) and not text.startswith(_QUOTES) else parsed


def _names(text: str, parsed: list[Any]) -> list[Any]:
    """The items as typed, unless they are different numbers. Hydra would make 250.1 of `250.10`."""
    if all(isinstance(item, int | float) for item in parsed) and len(set(parsed)) == len(parsed):
        return parsed
    typed = _ITEM.findall(text.strip()[1:-1])
    if len(typed) != len(parsed):
        return parsed
    pairs = zip(typed, parsed, strict=True)
    return [word.strip() if isinstance(item, int | float | None) else item for word, item in pairs]
