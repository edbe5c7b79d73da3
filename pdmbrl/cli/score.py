"""`pdmbrl score`"""

from pdmbrl.cli.command import Command, Outcome
from pdmbrl.config.score import ScoreConfig


def run(config: ScoreConfig) -> Outcome:
    from pdmbrl.text.score import score

    scores = score(config)
    listing = "\n".join(f"{value:.4f}" for value in scores)
    text = listing if config.out is None else f"Wrote {len(scores)} scores to {config.out}."
    return Outcome({"scores": scores, "out": config.out}, text)


COMMAND = Command(
    ScoreConfig,
    run,
    examples=(
        "reward=runs/reward texts=answers.jsonl out=scored.jsonl",
        "reward=runs/reward prompt='The film was' response=' a delight'",
    ),
)
