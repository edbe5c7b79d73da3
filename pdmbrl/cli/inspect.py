"""`pdmbrl inspect`"""

from dataclasses import asdict
from typing import TYPE_CHECKING

from pdmbrl.cli.command import Command, Outcome
from pdmbrl.common.console import warn
from pdmbrl.common.text import printable
from pdmbrl.config.inspect import InspectConfig

if TYPE_CHECKING:
    from pdmbrl.data.trajectories.summary import Summary
    from pdmbrl.pipeline.budgeting import Noise
    from pdmbrl.tasks.schema import Schema

_MOST_SHOWN = 60


def run(config: InspectConfig) -> Outcome:
    from pdmbrl.pipeline.inspection import inspect

    result = inspect(config)
    for message in result.summary.warnings:
        warn(message)
    guarantee = f"epsilon = {config.privacy.epsilon:g}, delta = {result.delta:g}"
    title = f"Noise that `pdmbrl train` would add at {guarantee}:"
    lines = [
        *(f"{label:<14}{value}" for label, value in _facts(result.summary).items()),
        *_columns(result.schema),
        *noise_table(title, result.noise),
        "",
        "To train, copy this. Any action values or bounds that it adds were read off the data, and will be",
        "published, so replace them with those that you know to be possible:",
        f"  {printable(result.command)}",
        "",
        "These figures are exact, and so not private. Do not publish them.",
    ]
    fields = asdict(result.summary) | asdict(config.privacy) | {"noise": [asdict(n) for n in result.noise]}
    fields["delta"] = result.delta
    fields |= {"schema": result.schema and result.schema.model_dump(mode="json"), "command": result.command}
    return Outcome(fields, "\n".join(lines))


def _facts(summary: "Summary") -> dict[str, str]:
    lengths = sorted({summary.shortest_episode, summary.longest_episode})
    kind = "discrete" if summary.discrete_actions else "continuous"
    unit = "one trajectory (the data names no owners)"
    if summary.owners is not None:
        unit = (
            f"one owner ({summary.owners:,}, with up to {summary.most_episodes_of_an_owner:,} episodes each)"
        )
    return {
        "Episodes": f"{summary.episodes:,}, of {' to '.join(f'{n:,}' for n in lengths)} steps",
        "Steps": f"{summary.steps:,}",
        "Transitions": f"{summary.transitions:,} (steps whose next observation is known)",
        "Terminations": f"{summary.terminations:,}",
        "Gaps": f"{summary.gaps:,} (where rows are missing inside an episode)",
        "Missing": f"{summary.missing_values:,} observed values",
        "Observations": f"{summary.observation_dim} a step",
        "Actions": f"{summary.action_dim} a step, {kind}",
        "Mean return": "no rewards" if summary.mean_return is None else f"{summary.mean_return:.6g}",
        "Environment": summary.env or summary.recorded_env or "none named",
        "Privacy unit": unit,
    }


def _columns(schema: "Schema | None") -> list[str]:
    assert schema is not None
    lines = ["", "Columns:"]
    for role, columns in (("observation", schema.observations), ("action", schema.actions)):
        lines += [f"  {role:<13}{column.kind:<10}{column.described()}" for column in columns[:_MOST_SHOWN]]
        lines += [f"  and {len(columns) - _MOST_SHOWN:,} more"] * (len(columns) > _MOST_SHOWN)
    return lines + [f"  {'outcome':<23}{schema.outcome}"] * (schema.outcome is not None)


def noise_table(title: str, noise: "tuple[Noise, ...]") -> list[str]:
    if not noise:
        return []
    return [
        "",
        title,
        f"  {'mechanism':<20}{'multiplier':>10}{'sampling rate':>15}{'rounds':>8}{'noise on a mean':>17}",
        *(
            f"  {n.name:<20}{n.noise_multiplier:>10.4g}{n.sampling_rate:>15g}{n.rounds:>8}"
            f"{n.noise_on_mean:>17.3g}"
            for n in noise
        ),
        "The last column is each round's deviation, with one unit's largest contribution as 1.",
    ]


COMMAND = Command(
    InspectConfig,
    run,
    examples=(
        "dataset=logs.csv privacy.epsilon=3",
        "dataset=logs.csv columns.episode=trip columns.obs=speed,gap columns.action=pedal",
        "dataset=hopper-medium-v2",
    ),
    from_train_file=lambda settings, *_: settings,
)
