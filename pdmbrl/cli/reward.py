"""`pdmbrl reward`"""

from collections.abc import Mapping
from typing import Any

from pdmbrl.cli.command import Command, Outcome
from pdmbrl.common.text import one_line
from pdmbrl.config.reward import RewardConfig

_ITEMS_SHOWN = 20


def run(config: RewardConfig) -> Outcome:
    from pdmbrl.pipeline.reward import learn_reward

    result = learn_reward(config)
    guarantee, items, weights = result.guarantee, result.model.shape.items, result.model.weights
    fields: dict[str, Any] = {key: getattr(guarantee, key) for key in ("epsilon", "delta", "private", "unit")}
    fields |= {"method": guarantee.details["method"], "out": result.out}
    lines = [result.statement, ""]
    if weights is not None:
        fields["weights"] = weights.tolist()
    if items is not None:
        scores = dict(sorted(zip(items, fields["weights"], strict=True), key=lambda entry: -entry[1]))
        fields |= {"items": items, "ranking": list(scores)}
        lines += [*(f"{score:8.3f}  {item}" for item, score in list(scores.items())[:_ITEMS_SHOWN]), ""]
    fields |= {"labels": result.labels, "labellers": result.labellers, "files": result.files}
    people = (
        ""
        if result.labellers is None
        else f" by {result.labellers:,} labeller{'s' * (result.labellers != 1)}"
    )
    lines.append(
        f"For your eyes only: read {result.labels:,} label{'s' * (result.labels != 1)}{people}, from:"
    )
    lines += [*(f"  {one_line(str(file))}" for file in result.files), ""]
    return Outcome(fields, "\n".join([*lines, f"The reward is in {result.out / 'release'}."]))


def saved(config: RewardConfig) -> Mapping[str, Any]:
    if not config.resume:
        return {}
    from pdmbrl.pipeline.reward import saved_settings

    return saved_settings(config)


COMMAND = Command(
    RewardConfig,
    run,
    examples=(
        "preferences=runs/queries/labels.jsonl method=user_adaptive privacy.epsilon=3 out=runs/reward",
        "preferences=pairs.npz method=rr_iht sparsity=10 privacy.epsilon=2 out=runs/sparse",
        "preferences=votes.csv method=user_dp_sgd items=[red,green,blue] out=runs/ranking",
    ),
    saved_settings=saved,
)
