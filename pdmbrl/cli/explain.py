"""`pdmbrl explain`"""

import shlex
from dataclasses import asdict

from pdmbrl.cli.command import Command, Outcome
from pdmbrl.config.explain import ExplainConfig


def run(config: ExplainConfig) -> Outcome:
    from pdmbrl.pipeline.explaining import explain

    result = explain(config)
    closing = "Add out=FOLDER to keep them as a policy that can be judged and exported."
    if result.out:
        closing = (
            f"They are the policy of {result.out}. Agreeing is not gaining, so judge them before they are "
            f"used: pdmbrl estimate {shlex.quote(f'run={result.out}')} dataset=OTHER_LOGS"
        )
    return Outcome(asdict(result), f"{result.text}\n\n{closing}")


COMMAND = Command(ExplainConfig, run, examples=("run=runs/first", "run=runs/first rules=6 out=runs/rules"))
