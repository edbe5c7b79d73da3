"""The default method. It is one recipe for every log, whose sizes follow the task and the count."""

from dataclasses import replace

from pdmbrl.config.recipe import NetworkRecipe, PolicyRecipe, PretrainingRecipe
from pdmbrl.methods import formulas, shared
from pdmbrl.methods.facts import NoisedCount, TaskFacts
from pdmbrl.methods.method import MODEL_BASED_KEYS, OWN_PARTS, Method
from pdmbrl.models.improvement import MOST_CHOICES, cell_weight
from pdmbrl.stages.advantages import Advantages
from pdmbrl.stages.behaviour import Behaviour
from pdmbrl.stages.costs import MeasuredCosts
from pdmbrl.stages.dynamics import Dynamics
from pdmbrl.stages.episode_totals import EpisodeTotals
from pdmbrl.stages.error_correlation import ErrorCorrelation
from pdmbrl.stages.lengths import Lengths
from pdmbrl.stages.model_error import MeasuredError
from pdmbrl.stages.return_quantile import ReturnQuantile
from pdmbrl.stages.scales import Scales
from pdmbrl.stages.stage import Stage
from pdmbrl.stages.whitening import Whitening
from pdmbrl.tasks.schema import MOST_ONE_HOT

CLONE_SHARE, DYNAMICS_SHARE = 0.25, 0.35


def stages(task: TaskFacts, count: NoisedCount) -> list[Stage | None]:
    # Behaviours are told apart by their continuous actions, and ranked by their steps' rewards.
    ranks_behaviours = task.has_reward and not (task.schema.outcome or task.schema.action_groups)
    clone_share = formulas.clone_share(CLONE_SHARE, task, count)
    start, ending = shared.start(task, count), shared.ending(task, count)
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
        start and replace(start, network=formulas.thinned(start.network, task, count)),
        ending and replace(ending, network=formulas.thinned(ending.network, task, count)),
        Behaviour(clone(task, count, clone_share), mixture_share=0.04 * ranks_behaviours),
        advantages(task, count),
        costs(task),
        Dynamics(
            dynamics(task, count),
            task.may_be_stochastic,
            holds_out=True,
            pretraining=pretraining(task),
            settled_share=formulas.settled_share(task, count, DYNAMICS_SHARE),
        ),
        MeasuredError(share=0.02),
        ErrorCorrelation(share=0.01) if task.may_be_stochastic else None,
        EpisodeTotals(share=0.01) if task.learns_endings else None,
    ]


def advantages(task: TaskFacts, count: NoisedCount) -> Advantages | None:
    if not task.is_rewarded or task.schema.choice_dim > MOST_CHOICES:
        return None
    # Over a long episode one action changes little that the logs could show, and the model needs the budget.
    worth = min(1.0, 0.2 / formulas.length(task))
    share = worth * formulas.effects_share(count)
    may_have_cells = any(
        c.values is None or len(c.codes) > MOST_ONE_HOT for c in task.schema.categories.values()
    )
    of_cells = cell_weight(task.schema) * may_have_cells
    # Where a category is nearly all of the state, its values come from the table.
    groundwork = 0.55 * worth**1.4 * (1 - 0.6 * of_cells**4)
    parts = 1 - 0.9 * of_cells, 1.1 * of_cells, 0.15 * bool(task.schema.action_groups)
    return Advantages(round(groundwork, 2), *(round(share * part, 3) for part in parts))


def costs(task: TaskFacts) -> MeasuredCosts | None:
    scale, has_amounts = len(task.limited) ** 0.5, bool(task.schema.continuous_actions)
    shares = 0.1, round(0.35 * scale, 2), round(0.08 * scale * has_amounts, 2)
    return MeasuredCosts(task.limited, *shares) if task.limited else None


def clone(task: TaskFacts, count: NoisedCount, share: float) -> NetworkRecipe:
    growth = formulas.growth(count, share)
    usual = 64 * formulas.intricacy(task) * min(1.0, growth) ** 0.25
    hidden = (formulas.width(usual, task, growth, least=12),) * 2
    rounds, units = formulas.rounds(360, task, growth), formulas.units_per_round(150, growth)
    network = NetworkRecipe(
        share=share,
        hidden=hidden,
        rounds=rounds,
        sampling_rate=count.sampling_rate(units),
        # More rows make a unit's gradient truer, at no cost in epsilon.
        batch_size=formulas.rows(512, (task.state_inputs, *hidden, task.schema.choice_dim), rounds * units),
        optimiser=None,
        natural_rate=0.16,
        row_norm=0.18,
    )
    return formulas.thinned(network, task, count)


def dynamics(task: TaskFacts, count: NoisedCount) -> NetworkRecipe:
    share = formulas.dynamics_share(DYNAMICS_SHARE, task, count)
    growth, rows = formulas.growth(count, share), 32 * round(16 * (1 + formulas.compounding(task)))
    detail = formulas.detail(task, count, share)
    width = formulas.width(88 * formulas.intricacy(task), task, max(growth, detail), least=32)
    hidden = (width,) * formulas.layers(detail)
    if task.has_public:  # Public steps pay for a larger network, whatever the noise.
        width = formulas.width(128, task, max(growth, 1.0) * formulas.length(task), least=32)
        hidden = (width,) * max(3, len(hidden))
    lengthening = float(max(detail, 1.0) ** 0.25)
    rounds = formulas.rounds(420 * lengthening, task, growth)
    units = formulas.without_spare_units(formulas.units_per_round(160, growth), count, detail)
    # Natural steps and draws need to know the network's layers.
    is_dense = not task.own_dynamics
    network = NetworkRecipe(
        share=share,
        hidden=hidden if is_dense else (),
        members=None,
        draws=4 if is_dense else 0,
        rounds=rounds,
        sampling_rate=count.sampling_rate(units),
        batch_size=formulas.rows(rows, (task.step_inputs, *hidden, task.step_outputs), rounds * units),
        optimiser=None if is_dense else "adam",
        row_norm=1.0,
        # Small steps keep what pre-training has learned.
        natural_rate=round((0.05 if task.has_public else 0.12) / lengthening**0.4, 3),
        weight_decay=0.0 if task.has_public else 0.02,
    )
    return formulas.thinned(network, task, count)


def policy(task: TaskFacts) -> PolicyRecipe:
    discount, patience = formulas.discount(task), formulas.patience(task)
    compounding = formulas.compounding(task)
    return PolicyRecipe(
        algorithm="sac",
        updates=formulas.updates(24_000, task),
        choice="auto",
        candidates=3,
        hidden=(64, 64),
        batch_size=256,
        actor_learning_rate=1e-3,
        critic_learning_rate=2e-3,
        target_rate=0.02,
        temperature=0.1,
        discount=discount,
        sees_one_episode=True,
        full_horizon=100,
        return_steps=round(6 * patience),
        soft_backup=False,
        penalty="deviation",
        penalty_units="relative",
        spares_usual=True,
        # Each action is one more direction in which a policy can leave the logs.
        penalty_weight=round(min(1.5, 0.15 * len(task.schema.actions) ** 1.2) * (1 + 2 * compounding), 2),
        halt=round(8 - 5.7 * compounding, 1),
        anchor=None,
        # From one bound of an action to the other.
        reach=2.0,
        exploration=0.15,
        # Without noise the policy balances on the model's errors, and fails on the real thing. But where it
        # compounds, the policy would learn to recover from stumbles that only the noise causes.
        model_noise=round(patience * (1 - 0.55 * compounding), 2),
        persistence_weight=round(22 * compounding**2, 1),
        rollout_length=round(max(100 - 50 * compounding, 2 / (1 - discount))),
        clone_starts=True,
        rollouts=formulas.rollouts(1024, 16, task),
        rollout_steps=16,
        buffer_size=formulas.buffer_size(200_000, task),
    )


def pretraining(task: TaskFacts) -> PretrainingRecipe | None:
    if not task.has_public:
        return None
    # Less cautious than the final policy, since the simulator corrects whatever fault it finds.
    exploration = PolicyRecipe(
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
        clone_starts=True,
    )
    explores = task.can_explore and task.is_rewarded and not task.schema.action_groups
    return PretrainingRecipe(
        updates=formulas.scaled_by_inputs(12_000, 50_000, task),
        simulator_steps=formulas.scaled_by_inputs(200_000, 400_000, task),
        explorations=3 * explores,
        policy=exploration if explores else None,
    )


_OPTIMISER = "Where there is none: natural steps, or adam with local epochs."
_INTRICACY = "(actions h / 2)^0.5 up to 1"
_FEWER_UNITS = "Where noise would drown them, they fall to as few as h^0.6 of that, or 0.35."
CLONE_REASONS = {
    "prior.optimiser": _OPTIMISER,
    "prior.hidden": f"Grows as inputs^0.45, as {_INTRICACY}, and as g^0.4 up to g = 1 and g^0.15 above.",
    "prior.rounds": "Grows as h^0.3 above 0.2, and as g^0.15 above 1. Fewer on short, discrete tables.",
    "prior.sampling_rate": f"Units a round grow as g^0.45 where g is above 1. {_FEWER_UNITS}",
    "prior.batch_size": "Fewer where the network would take over eight minutes.",
}

METHOD = Method(
    name="private",
    stages=stages,
    policy=policy,
    reasons={
        **shared.REASONS,
        **CLONE_REASONS,
        **{name.replace("prior", "model"): reason for name, reason in CLONE_REASONS.items()},
        "model.optimiser": f"{_OPTIMISER} A network of your own takes adam.",
        "start.sampling_rate": f"300 units a round. {_FEWER_UNITS}",
        "ending.sampling_rate": f"400 units a round. {_FEWER_UNITS}",
        "model.members": "Where there is none: 1 with draws, and else 3.",
        "model.draws": "A network of your own takes none.",
        "prior.share": "0.25 (1 + inputs actions h / (0.03 signal)), and at most 4. A wide task adds 2 h^2 "
        "where a rule can end an episode, and 0.7 h^2 where none is known.",
        "model.share": "0.35 (1 + 1.6 c), with less of c under a weak signal.",
        "dynamics.settled_share": "c, and it falls as d^0.5 above 1.",
        "model.batch_size": "512 (1 + c), or fewer where the network would take over eight minutes.",
        "advantages.share": "Falls as h^-1.4 past 200 steps, and where one category is the whole state.",
        "advantages.effects_share": "Grows as the root of the signal, and falls as 1/h past 200 steps.",
        "advantages.cells_share": "Falls as observations^0.75, where a category may have over 16 values.",
        "advantages.skill_share": "Only for discrete actions.",
        "costs.columns": "Those that have a limit.",
        "costs.effects_share": "Grows as the root of the number of limits.",
        "costs.curvature_share": "Only for continuous actions. Grows as the root of the number of limits.",
        "behaviour.mixture_share": "Only for continuous actions with a reward at each step.",
        "model.hidden": f"The width grows as inputs^0.45, as {_INTRICACY}, and as max(g, d)^0.15. There is a "
        "third layer from d = 2.5 or with pre-training, and a fourth from d = 16.",
        "model.rounds": f"{CLONE_REASONS['prior.rounds']} And as d^0.25 above 1.",
        "model.sampling_rate": f"{CLONE_REASONS['prior.sampling_rate']} With no noise they fall as d^0.65.",
        "model.natural_rate": "Falls as d^0.1 above 1, and is smaller after pre-training.",
        "model.weight_decay": "None after pre-training, whose weights it would undo.",
        "public": "Only with a public simulator or public logs.",
        "public.updates": "Grows with the inputs, from 4 to 23.",
        "public.steps": "Grows with the inputs, from 4 to 23.",
        "public.explorations": "Only in a public simulator, for continuous actions and the model's reward.",
        "public.policy": "Only where there are explorations.",
        "policy.updates": "24,000 p actions^0.1, where the patience p is h^0.43, from 0.5 to 1.",
        "policy.full_horizon": "Below it the updates fall as the root of the horizon, unless you set them.",
        "policy.return_steps": "6 p.",
        "policy.model_noise": "p (1 - 0.55 c).",
        "policy.persistence_weight": "22 c^2.",
        "policy.halt": "8 - 5.7 c.",
        "policy.discount": "It sees 200 h^0.75 / actions^0.25 steps ahead, and nearer to 26 as c grows.",
        "policy.rollout_length": "Twice as far as the discount sees, and at least 100 - 50 c.",
        "policy.penalty_weight": "0.15 actions^1.2, up to 1.5, times 1 + 2 c.",
        "policy.anchor": "Where there is none, it follows the clone's spread and the model's measured error.",
    },
    takes=(
        *MODEL_BASED_KEYS,
        *OWN_PARTS,
        "prior.*",
        "public.*",
        "policy.anchor",
        "policy.choice",
        "privacy.epsilon",
        "limits",
    ),
    ignores=("task_size",),
)
