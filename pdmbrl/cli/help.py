"""The text of `--help`."""

import textwrap
import typing
from dataclasses import MISSING
from typing import Any, Literal

from pdmbrl.cli.keys import Key, keys_of, meaning
from pdmbrl.cli.registry import SUMMARIES, load_command
from pdmbrl.config.checking import alternatives

_WIDTH = 110
_INDENT = 36

_FRAME_KEYS = {
    "json=false": "Print the result as one JSON object.",
    "config=null": "A YAML file of settings, or the name of a shipped one. Keys given here win.",
    "-m, --multirun": "Sweep: run once for each combination, as in `-m seed=0,1,2`. Add "
    "hydra/launcher=joblib to run jobs side by side, or hydra/launcher=submitit_slurm on a cluster.",
}


def overview() -> str:
    commands = [f"  {name:<10}{summary}" for name, summary in SUMMARIES.items()]
    return "\n".join(
        [
            "pdmbrl turns sensitive logged trajectories into a policy that can be published under an",
            "(epsilon, delta) differential privacy guarantee.",
            "",
            "Usage: pdmbrl COMMAND [key=value ...]",
            "",
            "Commands:",
            *commands,
            "",
            "`pdmbrl COMMAND --help` lists a command's keys. `pdmbrl train` alone runs the demo.",
        ]
    )


def command_help(name: str) -> str:
    command = load_command(name)
    entries = {
        _with_default(label, key): _explain(key) for label, key in keys_of(command.config_class).items()
    }
    lines = [SUMMARIES[name], "", f"Usage: pdmbrl {name} [key=value ...]", "", "Keys, with their defaults:"]
    lines += [_entry(label, text) for label, text in (entries | _FRAME_KEYS).items()]
    if command.examples:
        lines += ["", "Examples:", *(f"  pdmbrl {name} {example}".rstrip() for example in command.examples)]
    return "\n".join(lines)


def _with_default(label: str, key: Key) -> str:
    return f"{label} (required)" if key.default is MISSING else f"{label}={_as_typed(key.default)}"


def _as_typed(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_as_typed, value))}]"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return str(value)


def _explain(key: Key) -> str:
    text = meaning(key)
    literals = [option for option in alternatives(key.annotation) if typing.get_origin(option) is Literal]
    choices = [str(choice) for literal in literals for choice in typing.get_args(literal)]
    if any(choice not in text for choice in choices):
        return f"{text} Choices: {', '.join(choices)}.".strip()
    return text


def _entry(label: str, text: str) -> str:
    label = f"  {label}  "
    body = textwrap.fill(text, _WIDTH, initial_indent=" " * _INDENT, subsequent_indent=" " * _INDENT)
    if len(label) > _INDENT:
        return f"{label.rstrip()}\n{body}".rstrip()
    return (label.ljust(_INDENT) + body[_INDENT:]).rstrip()
