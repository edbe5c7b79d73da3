"""An estimate in the data's own terms."""

import math
import re
from dataclasses import dataclass
from typing import Any

from pdmbrl.models.judgement import Figures, Judgement
from pdmbrl.models.world import Simulator
from pdmbrl.reports import verdicts
from pdmbrl.reports.found_estimates import FoundEstimate
from pdmbrl.reports.limits import judged_limits
from pdmbrl.reports.page import plots

# An estimate names its reward in one of its reasons.
_REWARD = re.compile(r"The reward is the (column|outcome) (?!.* plus the outcome )(.+)\.")


@dataclass(frozen=True)
class Measure:
    """What a return is. `name` is its column, if it is one column."""

    name: str | None
    is_summed: bool
    """Whether it adds up over several steps."""
    is_share: bool
    """Whether it is a yes or a no for each episode, and so is shown in per cent."""


def result(estimate: FoundEstimate, world: Simulator | None) -> dict[str, Any]:
    judgement = estimate.judgement
    measure = _measure(judgement, world)
    return {
        "judgement": judgement,
        "measure": measure,
        "headline": verdicts.HEADLINES[judgement.verdict],
        "figures": _shown(judgement, measure.is_share),
        "outcomes": _outcomes(judgement.outcomes),
        "groups": [
            {"name": name, "stated": group, "figures": _shown(group, measure.is_share)}
            | {"outcomes": _outcomes(group.outcomes), "evidence": verdicts.harm_evidence(group)}
            for name, group in judgement.groups.items()
        ],
        "groups_apart": verdicts.GROUPS_APART,
        "limits": judged_limits(judgement),
        "plot": plots.gain_plot(_in_per_cent(judgement) if measure.is_share else judgement),
        "level": verdicts.level_of(estimate.stated),
        "stated": estimate.stated,
        "guarantee": estimate.guarantee,
    }


def _measure(judgement: Judgement, world: Simulator | None) -> Measure:
    named = next(filter(None, map(_REWARD.fullmatch, judgement.reasons)), None)
    is_single = judgement.horizon == 1 or (world is not None and world.horizon == 1)
    is_summed = not (is_single or (named is not None and named[1] == "outcome"))
    is_share = not is_summed and world is not None and _is_yes_or_no(world, judgement.logged)
    return Measure(named[2] if named else None, is_summed, is_share)


def _is_yes_or_no(world: Simulator, logged: float) -> bool:
    """Nothing released says so outright. But a yes or no with a mean of p has a spread of √(p(1 − p))."""
    if not world.spaces.has_reward:
        return False
    scaler = world.ending.reward if world.ending else world.targets
    mean, spread = float(scaler.centre[-1]), float(scaler.scale[-1])
    if not (0 < mean < 1 and 0 < logged < 1) or abs(mean - logged) > spread / 4:
        return False
    return abs(spread / math.sqrt(mean * (1 - mean)) - 1) < 0.15


def _outcomes(outcomes: dict[str, Figures]) -> list[dict[str, Any]]:
    """Nothing says whether more of an outcome is good."""
    return [
        {
            "name": name,
            "figures": _shown(figures, False),
            "change": "higher" if figures.gain_low > 0 else "lower" if figures.gain_high < 0 else None,
        }
        for name, figures in outcomes.items()
    ]


def _in_per_cent(figures: Figures) -> Figures:
    """An estimate may stray past 0 or 1, where no share can be."""
    logged = min(max(figures.logged, 0.0), 1.0)
    bounds = dict.fromkeys(Figures.model_fields, (0.0, 1.0)) | {
        "gain": (-logged, 1 - logged),
        "gain_low": (-min(figures.logged_high, 1.0), 1 - logged),
        "gain_high": (-logged, 1 - max(figures.logged_low, 0.0)),
    }
    return figures.model_copy(
        update={
            name: 100 * min(max(value, low), high)
            for name, (low, high) in bounds.items()
            if (value := getattr(figures, name)) is not None and math.isfinite(value)
        }
    )


def _shown(figures: Figures, is_share: bool) -> dict[str, list[str]]:
    """As `intervals_of`, with a sign on each gain."""

    def written(text: str, is_gain: bool) -> str:
        signed = f"+{text}" if is_gain and text[0] != "-" else text.replace("-", "−")
        return signed + "%" * (is_share and not is_gain)

    rows = verdicts.intervals_of(_in_per_cent(figures) if is_share else figures).items()
    return {name: [written(text, name == "gain") for text in row] for name, row in rows}
