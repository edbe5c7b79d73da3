"""`pdmbrl estimate`"""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from pdmbrl.cli.command import Command, Outcome
from pdmbrl.config.estimate import EstimateConfig

if TYPE_CHECKING:
    from pdmbrl.pipeline.estimating import EstimateResult


def run(config: EstimateConfig) -> Outcome:
    from pdmbrl.pipeline.estimating import estimate

    result = estimate(config)
    return Outcome(fields_of(result), f"{result.statement}\n\nThe estimate is in {result.out / 'release'}.")


def fields_of(result: "EstimateResult") -> dict[str, Any]:
    from pdmbrl.models.judgement import surest_gain

    best = surest_gain(result.runs)
    guarantee = {key: value for key, value in result.guarantee.to_json().items() if key != "events"}
    runs = [judgement.model_dump() for judgement in result.runs]
    return best.model_dump() | guarantee | {"level": result.level, "runs": runs, "out": result.out}


def from_train_file(settings: dict[str, Any], _: Collection[str], is_trains: bool) -> dict[str, Any]:
    """There `out` is the run to be judged, and `resume` is that run's."""
    from pdmbrl.pipeline.resuming import saved_start

    out = settings.get("out")
    if "run" in settings or not (is_trains or (isinstance(out, str) and saved_start(out))):
        return settings
    own = {key: value for key, value in settings.items() if key not in ("out", "resume")}
    return own if out is None else own | {"run": out}


COMMAND = Command(
    EstimateConfig,
    run,
    examples=(
        "run=runs/1 dataset=later_logs.csv privacy.epsilon=3",
        "'run=[runs/1,runs/2]' dataset=later_logs.csv level=0.95",
        "run=runs/1 dataset=later_logs.csv outcomes=bleed,cost by=liver",
        "run=runs/1 dataset=later_logs.csv rule.offer=email",
    ),
    from_train_file=from_train_file,
)
