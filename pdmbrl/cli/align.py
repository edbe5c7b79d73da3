"""`pdmbrl align`"""

from pdmbrl.cli.command import Command, Outcome
from pdmbrl.config.align import AlignConfig


def run(config: AlignConfig) -> Outcome:
    from pdmbrl.text.align import align

    result = align(config)
    guarantee = {key: result.privacy[key] for key in ("private", "epsilon", "delta", "unit")}
    before, after = result.summary["reward_before"], result.summary["reward_after"]
    return Outcome(
        {"out": result.out, "product": result.product, **guarantee, **result.summary},
        f"{result.statement}\nThe mean reward went from {before:.3f} to {after:.3f}. Wrote {result.product}.",
    )


COMMAND = Command(
    AlignConfig,
    run,
    examples=(
        "reward=runs/reward model=distilbert/distilgpt2 prompts=prompts.txt out=runs/aligned",
        "reward=runs/reward model=distilbert/distilgpt2 prompts=prompts.txt method=best_of_n samples=16",
    ),
)
