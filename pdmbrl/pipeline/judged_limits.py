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
from pdmbrl.pipeline.limit_names import respelt, spellings_among


def limits_to_judge(config: EstimateConfig, runs: Sequence[JudgedRun]) -> list[dict[str, Limit]]:
    """For each run: its own that are not lifted, and the given ones. See `by_outcome`."""
    found, given = [], config.limits or {}
    for run in runs:
        own = {name: each.limit for name, each in read_training_settings(run.folder).limits.items()}
        spellings = spellings_among(own, given)
        lifted = {spellings[name] for name, limit in given.items() if limit == "none"}
        own = {name: limit for name, limit in own.items() if name not in lifted}
        for name in (name for name in own if name not in spellings.values()):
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


def by_outcome(
    config: EstimateConfig, limits: Mapping[str, Limit], spellings: Mapping[str, str]
) -> dict[str, Limit]:
    """Under the names of their outcomes. A given limit takes the place of the run's own on that column."""
    given = {one_line(name).strip(): limit for name, limit in in_force(config.limits).items()}
    return {spellings[name]: limit for name, limit in limits.items()} | respelt(given, spellings)


def with_verdicts(judgement: Judgement, limits: Mapping[str, Limit]) -> Judgement:
    verdicts = {}
    for name, limit in limits.items():
        found = judgement.outcomes[name]
        verdict = verdict_on(limit, (found.low, found.high), (found.gain_low, found.gain_high))
        verdicts[name] = JudgedLimit(limit=limit, verdict="undecided" if found.estimate is None else verdict)
    return judgement.model_copy(update={"limits": verdicts})
