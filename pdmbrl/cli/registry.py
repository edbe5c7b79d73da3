"""The commands. A command's module is imported only when it is asked for."""

import difflib
import importlib
import re
import sys
from contextlib import redirect_stdout
from typing import Any

from pdmbrl.cli.command import Command, Config, Outcome
from pdmbrl.common.errors import UserError

SUMMARIES = {
    "train": "Train a policy on logged trajectories under a privacy budget.",
    "evaluate": "Measure a policy's return in an environment.",
    "estimate": "Judge privately, from logs, whether a policy is better than the logged behaviour.",
    "report": "Write one page on a run, for a privacy officer or an ethics board.",
    "inspect": "Describe a dataset, for its holder's eyes only.",
    "budget": "Convert between epsilon and a noise multiplier.",
    "collect": "Record a dataset in an environment.",
    "reward": "Learn a private reward from preferences.",
    "queries": "Draw pairs of segments from a released world model, for labelling.",
    "compare": "Tabulate and plot the returns of a folder of runs.",
    "audit": "Test the privacy guarantee empirically.",
    "export": "Write a policy as a file that runs without pdmbrl.",
    "explain": "Give a policy as a short table of rules, which can take its place.",
    "synthesize": "Write made-up logs from a released world model.",
    "ledger": "Show what has been spent on a dataset, or set a cap.",
    "align": "Align a language model to a released reward.",
    "score": "Score text with a released reward.",
}


def load_command(name: str) -> Command[Any]:
    if name not in SUMMARIES:
        close = difflib.get_close_matches(name, SUMMARIES, n=1)
        suggestion = f" Did you mean `{close[0]}`?" if close else ""
        raise UserError(f"Unknown command `{name}`.{suggestion} The commands are: {', '.join(SUMMARIES)}.")
    command: Command[Any] = importlib.import_module(f"pdmbrl.cli.{name}").COMMAND
    return command


def run_command(command: Command[Config], config: Config) -> Outcome:
    try:
        with redirect_stdout(sys.stderr):  # What a library prints must not spoil the JSON on stdout.
            return command.run(config)
    except (MemoryError, RuntimeError) as error:
        # PyTorch has no MemoryError. These are its words on a CPU and on a GPU.
        if isinstance(error, RuntimeError) and not re.search("allocate memory|out of memory", str(error)):
            raise
        raise UserError(
            "The command ran out of memory. What it had saved is intact. Use a machine with more, or smaller "
            "networks, batches and rollouts."
        ) from error
