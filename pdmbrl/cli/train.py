"""`pdmbrl train`"""

from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any

from pdmbrl.cli.command import Command, Outcome
from pdmbrl.cli.estimate import fields_of
from pdmbrl.config.train import TrainConfig


def run(config: TrainConfig) -> Outcome:
    from pdmbrl.pipeline.training import train

    result = train(config)
    fields = {key: value for key, value in result.guarantee.to_json().items() if key != "events"}
    text = f"{result.statement}\n\nThe release is in {result.out / 'release'}, with learning_curve.png."
    if judged := result.estimate:
        fields["estimate"] = fields_of(judged)
        verdict = judged.statement.partition("\n\nThis release is")[0]
        text += f"\n\n{verdict}\n\nThe estimate is in {judged.out / 'release'}, within the same epsilon."
    return Outcome(fields | {"out": result.out}, text)


def saved_settings(config: TrainConfig) -> Mapping[str, Any]:
    from pdmbrl.pipeline.resuming import saved_config, saved_start

    if config.resume and config.out and saved_start(config.out):
        return asdict(saved_config(config.out, config))
    return {}


def check_given(config: TrainConfig, given: Collection[str]) -> None:
    if config.from_run and any(key == "method" or key.startswith("privacy.") for key in given):
        from pdmbrl.pipeline.reuse import refuse_given_defaults

        refuse_given_defaults(config, given)


COMMAND = Command(
    TrainConfig,
    run,
    examples=(
        "",
        "dataset=logs.hdf5 env=HalfCheetah-v5 privacy.epsilon=8",
        "dataset=logs.csv action_low=-1 action_high=1 privacy.epsilon=3",
        "from=runs/1 policy.anchor=5",
    ),
    saved_settings=saved_settings,
    check_given=check_given,
)
