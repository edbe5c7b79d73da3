"""`pdmbrl inspect`"""

import math
import textwrap
from collections.abc import Collection
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from pdmbrl.cli.command import Command, Outcome
from pdmbrl.common.console import warn
from pdmbrl.common.text import printable
from pdmbrl.config.inspect import InspectConfig

if TYPE_CHECKING:
    from pdmbrl.data.trajectories.summary import Summary
    from pdmbrl.pipeline.inspection import Inspection
    from pdmbrl.pipeline.prospects import Prospects, Variation
    from pdmbrl.tasks.schema import Schema

_MOST_SHOWN, _MOST_ACTIONS = 60, 4


def run(config: InspectConfig) -> Outcome:
    from pdmbrl.pipeline.inspection import inspect

    return _outcome(config, inspect(config))


def run_beside(file: str, keys: Collection[str], config: InspectConfig) -> Outcome:
    from pdmbrl.pipeline.inspection import inspect
    from pdmbrl.pipeline.suggestion import with_file

    result = inspect(config)
    return _outcome(config, replace(result, command=with_file(result.command, file, keys)))


def _outcome(config: InspectConfig, result: "Inspection") -> Outcome:
    for message in result.summary.warnings:
        warn(message)
    lines = [
        *(f"{label:<14}{value}" for label, value in _facts(result.summary, result.schema).items()),
        *_columns(result.schema),
        *_prospects(result.prospects, config.privacy.epsilon),
        "",
        "To train, copy this. Any action values or bounds that it adds were read off the data, and will be",
        "published, so replace them with those that you know to be possible:",
        f"  {printable(result.command)}",
        "",
        "These figures are exact, and so not private. Do not publish them.",
    ]
    fields = asdict(result.summary) | asdict(config.privacy) | {"noise": [asdict(n) for n in result.noise]}
    fields |= {"delta": result.delta, "prospects": asdict(result.prospects)}
    fields |= {"schema": result.schema and result.schema.model_dump(mode="json"), "command": result.command}
    return Outcome(fields, "\n".join(lines))


def _facts(summary: "Summary", schema: "Schema | None") -> dict[str, str]:
    lengths = sorted({summary.shortest_episode, summary.longest_episode})
    kind = "discrete" if summary.discrete_actions else "continuous"
    if schema and schema.action_groups and schema.continuous_actions:
        kind = "continuous and discrete"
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


def _prospects(found: "Prospects", epsilon: float) -> list[str]:
    least = sorted(found.actions, key=lambda action: not action.is_fixed)[:_MOST_ACTIONS]
    sentences = list(map(_variation, least)) or ["The steps are too few to tell how much the actions vary."]
    if found.other_returns is None:
        sentences.append(
            "Without logged rewards, or with a formula in their place, no gain is foreseen here."
        )
    elif found.other_returns < 0.5:
        sentences.append(
            f"Only {100 * found.other_returns:.2g}% of the episodes return anything but "
            f"{found.commonest_return:.6g}, and all that can be learned comes from those."
        )
    else:
        sentences.append(
            f"Rewards are not rare, and returns vary by {found.return_spread:.3g} (a deviation)."
        )
    if found.smallest_gain == math.inf:
        sentences.append("So these logs can hardly show a gain, at any epsilon.")
    elif found.smallest_gain is not None:
        sentences.append(
            f"At epsilon = {epsilon:g}, the smallest gain in mean return that as many units could show is "
            f"about {_rough(found.smallest_gain)}. On those that `train estimate=true` sets aside, it is "
            f"about {_rough(found.smallest_gain_aside)}. A policy far from the logs needs several times that."
        )
    lines = (textwrap.fill(text, 100, initial_indent="  ", subsequent_indent="    ") for text in sentences)
    return ["", "What these logs can show:", *lines]


def _variation(action: "Variation") -> str:
    if action.is_fixed:
        return (
            f"{action.action} all but follows from the observations, so nothing shows what another would do."
        )
    if action.is_discrete:
        return (
            f"{action.action} is not the usual one for what was observed in {action.spread:.0%} of the steps."
        )
    return f"{action.action} varies by about {_rough(action.spread)} among steps that look alike."


def _rough(value: float | None) -> str:
    return f"{float(f'{value:.2g}'):g}"


COMMAND = Command(
    InspectConfig,
    run,
    examples=(
        "dataset=logs.csv privacy.epsilon=3",
        "dataset=logs.csv columns.episode=trip columns.obs=speed,gap columns.action=pedal",
        "dataset=hopper-medium-v2",
    ),
    from_train_file=lambda settings, *_: settings,
    run_beside=run_beside,
)
