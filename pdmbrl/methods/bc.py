"""Private behaviour cloning: the default method's clone alone, on the whole budget."""

from pdmbrl.methods import formulas, private, shared
from pdmbrl.methods.facts import NoisedCount, TaskFacts
from pdmbrl.methods.method import Method
from pdmbrl.stages.behaviour import Behaviour
from pdmbrl.stages.lengths import Lengths
from pdmbrl.stages.return_quantile import ReturnQuantile
from pdmbrl.stages.scales import Scales
from pdmbrl.stages.stage import Stage
from pdmbrl.stages.whitening import Whitening


def stages(task: TaskFacts, count: NoisedCount) -> list[Stage | None]:
    return [
        shared.columns(task, with_dynamics=False),
        Lengths(task.horizon, length_share=0.02),
        Scales(share=formulas.scales_share(task, count), with_targets=task.has_reward),
        shared.category_codes(task, with_dynamics=False),
        Whitening(share=0.04, with_actions=False),
        ReturnQuantile(keep=1.0, share=0.01),
        Behaviour(private.clone(task, count, share=0.93)),
    ]


METHOD = Method(
    name="bc",
    stages=stages,
    policy=None,
    reasons=shared.REASONS | private.CLONE_REASONS,
    takes=("prior.*", "privacy.epsilon"),
    ignores=(
        *("public.*", "model.*", "start.*", "policy.*", "policy.anchor", "policy.choice"),
        *("task_size", "reward_formula"),
    ),
)
