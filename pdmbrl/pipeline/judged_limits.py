"""The limits that an estimate judges. Each column is an outcome, whose interval gives the verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pdmbrl.common.console import note
from pdmbrl.common.errors import UserError
from pdmbrl.common.text import one_line
from pdmbrl.config.estimate import EstimateConfig
from pdmbrl.config.limit_keys import Limit, in_force
from pdmbrl.loading.releases import read_training_settings
from pdmbrl.models.judgement import Judgement
from pdmbrl.models.limits import JudgedLimit, verdict_on
from pdmbrl.pipeline.judged_runs import JudgedRun


def limits_to_judge(config: EstimateConfig, runs: Sequence[JudgedRun]) -> list[dict[str, Limit]]:
    """For each run: its own, with the given ones in their places."""
    found, given = [], config.limits or {}
    for run in runs:
        own = {name: each.limit for name, each in read_training_settings(run.folder).limits.items()}
        for name in (name for name in own if name not in given):
            note(f"{run.folder.path} limits {name}, so that is judged too. limits.{name}=none leaves it out.")
        found.append({one_line(name).strip(): limit for name, limit in in_force({**own, **given}).items()})
        if "" in found[-1]:
            raise UserError(
                "A limit names no column. Write it as in limits.cost=40 or, if it is one of "
                f"{run.folder.path}, get a new copy of that run."
            )
    return found


def with_limited_outcomes(config: EstimateConfig, limits: Sequence[Mapping[str, Limit]]) -> EstimateConfig:
    names = [name for own in limits for name in own]
    return replace(config, outcomes=(*config.outcome_names, *names)) if names else config


def with_verdicts(judgement: Judgement, limits: Mapping[str, Limit]) -> Judgement:
    verdicts = {}
    for name, limit in limits.items():
        found = judgement.outcomes[name]
        verdict = verdict_on(limit, (found.low, found.high), (found.gain_low, found.gain_high))
        verdicts[name] = JudgedLimit(limit=limit, verdict="undecided" if found.estimate is None else verdict)
    return judgement.model_copy(update={"limits": verdicts})
