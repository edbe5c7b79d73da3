"""The default method. It is one recipe for every log, whose sizes follow the task and the count."""

from pdmbrl.config.recipe import NetworkRecipe, PolicyRecipe, PretrainingRecipe
from pdmbrl.methods import formulas, shared
from pdmbrl.methods.facts import NoisedCount, TaskFacts
from pdmbrl.methods.method import MODEL_BASED_KEYS, OWN_PARTS, Method
from pdmbrl.stages.behaviour import Behaviour
from pdmbrl.stages.dynamics import Dynamics
from pdmbrl.stages.episode_totals import EpisodeTotals
from pdmbrl.stages.error_correlation import ErrorCorrelation
from pdmbrl.stages.lengths import Lengths
from pdmbrl.stages.model_error import MeasuredError
from pdmbrl.stages.return_quantile import ReturnQuantile
from pdmbrl.stages.scales import Scales
from pdmbrl.stages.stage import Stage
from pdmbrl.stages.whitening import Whitening

CLONE_SHARE, DYNAMICS_SHARE = 0.25, 0.35


def stages(task: TaskFacts, count: NoisedCount) -> list[Stage | None]:
    # Behaviours are told apart by their continuous actions, and ranked by their steps' rewards.
    ranks_behaviours = task.has_reward and not (task.schema.outcome or task.schema.action_groups)
    return [
        shared.columns(task),
        Lengths(task.horizon, length_share=0.02, endings_share=0.01 * task.learns_endings),
        Scales(
            share=formulas.scales_share(task, count),
            with_targets=True,
            spreads_share=0.015 * (task.has_reward and task.may_be_stochastic),
        ),
        shared.category_codes(task),
        Whitening(share=0.04, with_actions=True),
        ReturnQuantile(keep=1.0, share=0.01),
        shared.start(task, count),
        shared.ending(task, count),
        Behaviour(clone(task, count, CLONE_SHARE), mixture_share=0.02 * ranks_behaviours),
        Dynamics(
            dynamics(task, count), task.may_be_stochastic, holds_out=True, pretraining=pretraining(task)
        ),
        MeasuredError(share=0.02),
        ErrorCorrelation(share=0.01) if task.may_be_stochastic else None,
        EpisodeTotals(share=0.01) if task.learns_endings else None,
    ]


def clone(task: TaskFacts, count: NoisedCount, share: float) -> NetworkRecipe:
    growth = formulas.growth(count, share)
    # A clone must act, so it keeps its usual size under a weak signal.
    hidden = (formulas.width(64, task.step_inputs, max(growth, 1.0)),) * 2
    rounds, units = formulas.rounds(500, growth), formulas.units_per_round(150, growth)
    return NetworkRecipe(
        share=share,
        hidden=hidden,
        rounds=rounds,
        sampling_rate=count.sampling_rate(units),
        # A unit's gradient is scaled to the clip norm, so more rows make it truer at no cost in epsilon.
        batch_size=formulas.rows(512, (task.state_inputs, *hidden, task.schema.choice_dim), rounds * units),
        optimiser="natural",
        natural_rate=formulas.step_size(0.12, growth),
    )


def dynamics(task: TaskFacts, count: NoisedCount) -> NetworkRecipe:
    growth = formulas.growth(count, DYNAMICS_SHARE)
    hidden: tuple[int, ...] = (formulas.width(104, task.step_inputs, growth),) * 2
    if task.has_public:  # Public steps pay for a deeper network, whatever the noise.
        hidden = (formulas.width(128, task.step_inputs, max(growth, 1.0)),) * 3
    rounds, units = formulas.rounds(400, growth), formulas.units_per_round(160, growth)
    # Natural steps and draws need to know the network's layers.
    is_dense = not task.own_dynamics
    return NetworkRecipe(
        share=DYNAMICS_SHARE,
        hidden=hidden if is_dense else (),
        members=1 if is_dense else 3,
        draws=4 if is_dense else 0,
        rounds=rounds,
        sampling_rate=count.sampling_rate(units),
        batch_size=formulas.rows(512, (task.step_inputs, *hidden, task.step_outputs), rounds * units),
        optimiser="natural" if is_dense else "adam",
        curvature="gaussian",
        # Where steps may be random, only their means add up to the right drift.
        huber_width=3.0 if task.may_be_stochastic else 0.3,
        # Small steps keep what pre-training has learned.
        natural_rate=formulas.step_size(0.05 if task.has_public else 0.12, growth),
        weight_decay=0.0 if task.has_public else 0.02,
    )


def policy(task: TaskFacts) -> PolicyRecipe:
    return PolicyRecipe(
        algorithm="sac",
        updates=formulas.scaled_by_inputs(10_000, 40_000, task),
        hidden=(128, 128),
        batch_size=64,
        actor_learning_rate=1e-3,
        critic_learning_rate=1e-3,
        target_rate=0.01,
        discount=0.99,
        return_steps=3,
        penalty="deviation",
        penalty_units="relative",
        penalty_weight=0.1,
        anchor=0.1,
        reach=2.0,
        halt=8.0,
        # Without noise the policy balances on the model's errors, and fails on the real thing.
        model_noise=1.0,
        rollout_length=100,
        rollouts=formulas.rollouts(1024, 20, task),
        rollout_steps=20,
        buffer_size=formulas.buffer_size(200_000, task),
    )


def pretraining(task: TaskFacts) -> PretrainingRecipe | None:
    if not task.has_public:
        return None
    # Bolder than the final policy will be, since the simulator corrects whatever fault it finds.
    explorer = PolicyRecipe(
        algorithm="ppo",
        updates=3200,
        hidden=(64, 64),
        batch_size=2048,
        actor_learning_rate=3e-3,
        critic_learning_rate=3e-3,
        discount=0.97,
        penalty="deviation",
        penalty_units="relative",
        penalty_weight=0.05,
        anchor=0.005,
        exploration=0.3,
        halt=5.0,
        model_noise=0.3,
        rollout_length=100,
        rollouts=formulas.rollouts(1024, 32, task),
        rollout_steps=32,
        wandered_starts=0.5,
    )
    explores = task.can_explore and task.is_rewarded and not task.schema.action_groups
    return PretrainingRecipe(
        updates=formulas.scaled_by_inputs(12_000, 50_000, task),
        simulator_steps=formulas.scaled_by_inputs(200_000, 400_000, task),
        explorations=3 * explores,
        explorer=explorer if explores else None,
    )


CLONE_REASONS = {
    "prior.hidden": "Grows as inputs^0.4, and as g^0.3 where g is above 1.",
    "prior.rounds": "Grows as g^0.5 where g is above 1.",
    "prior.sampling_rate": "A usual number of units a round, which grows as g^0.6 where g is above 1.",
    "prior.batch_size": "Fewer where the network would take over eight minutes.",
    "prior.natural_rate": "Falls as g^0.25 where g is above 1.",
}
_OWN_DYNAMICS = "A network of your own takes neither natural steps nor draws, so it has several members."
METHOD = Method(
    name="private",
    stages=stages,
    policy=policy,
    reasons={
        **shared.REASONS,
        **CLONE_REASONS,
        **{name.replace("prior", "model"): reason for name, reason in CLONE_REASONS.items()},
        **dict.fromkeys(("model.members", "model.draws", "model.optimiser"), _OWN_DYNAMICS),
        "behaviour.mixture_share": "Only for continuous actions with a reward at each step.",
        "model.hidden": "Grows as inputs^0.4 and as g^0.3. Pre-training adds a layer.",
        "model.natural_rate": "Falls as g^0.25 where g is above 1. It is smaller after pre-training.",
        "model.weight_decay": "None after pre-training, whose weights it would undo.",
        "model.huber_width": "Wide where steps may be random, so that the model learns their means.",
        "public": "Only with a public simulator or public logs.",
        "public.updates": "Grows with the inputs, from 4 to 23.",
        "public.steps": "Grows with the inputs, from 4 to 23.",
        "public.explorations": "Only in a public simulator, for continuous actions and the model's reward.",
        "public.explorer": "Only where there are explorations.",
        "policy.updates": "Grows with the inputs, from 4 to 23.",
    },
    takes=(*MODEL_BASED_KEYS, *OWN_PARTS, "prior.*", "public.*", "policy.anchor", "privacy.epsilon"),
    ignores=("task_size",),
)
