"""Which policy a run releases: the clone, the clone improved by the logs, or one learned in the model.

The choice reads the release alone, so it costs no privacy. The model judges the candidates where it has
earned that. Elsewhere the logs' own evidence does.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from pdmbrl.models.choice import Choice
from pdmbrl.models.improvement import Improvement, Summary
from pdmbrl.models.parts import Part
from pdmbrl.models.policy import Policy
from pdmbrl.policy.agreement import agreement
from pdmbrl.policy.evaluation import Trials
from pdmbrl.policy.support import caution, logged_length

# The model judges from this much credit on, which takes knowing what an action does to the next step.
_ENOUGH_CREDIT, _CREDIT_OF_AN_EXACT_STEP, _MOST_CREDIT = 0.5, 0.75, 0.9
# The logs see only a few steps past one departure. From this exactness on, a model may object to many.
_LEAST_TO_OBJECT = 0.15
# Past this caution, the logs alone may not move a policy whose episodes a rule ends.
_MOST_CAUTION = 2.0
# Below this certainty the logs show nothing.
_LEAST_CERTAINTY = 0.05
# Of the improvement. The logs alone take the full step, and a short one only where that breaks a limit.
_SHORT_STEP, _DOUBT_PER_DISAGREEMENT = 0.3, 2.5
# A learned policy is blind to outlying rewards, and may lose this many times what they add up to.
_OF_THE_OUTLYING = 3.0

Candidate = tuple[str, Policy]


@dataclass(frozen=True)
class Evidence:
    """What the logs show of the run's reward.

    Attributes:
        improved: At each strength. Empty where the logs show nothing.
        certainty: From 0 to 1: the part of the actions' effects that was told from noise.
        agreement: From -1 to 1: how far the model has the same effects.
        outlying: What an episode's rewards add up to beyond the model's reach.
    """

    clone: Policy
    improved: tuple[Policy, ...] = ()
    certainty: float = 0.0
    agreement: float = 0.0
    outlying: float = 0.0

    @classmethod
    def of(cls, trials: Trials, advantages: Part | None) -> "Evidence":
        release = trials.release
        world, clone = release.simulator, release.behaviour.clone

        def policy(advice: Improvement | None) -> Policy:
            return Policy(world.observations, world.actions, None, clone, advice=advice)

        if not (advantages and advantages.tensors):
            return cls(policy(None))
        stated = Summary.model_validate(advantages.values)
        certainty = stated.size**2 / (stated.size**2 + stated.error**2 + 1e-300)
        if certainty < _LEAST_CERTAINTY:
            return cls(policy(None), (), certainty, outlying=stated.outlying)
        projection = advantages.tensors["projection"].to(world.device)

        def improvement(strength: float) -> Improvement:
            return Improvement.of(world.schema, advantages, strength).to(world.device)

        found = agreement(release, trials.usual, improvement(1.0), projection, stated.discount, trials.seed)
        # Even a rough model is a second opinion. Where it sees the opposite, one of the two is far off.
        trust = max(_SHORT_STEP, 1 + _DOUBT_PER_DISAGREEMENT * min(found, 0.0))
        improved = tuple(policy(improvement(trust * each)) for each in (1.0, _SHORT_STEP))
        return cls(policy(None), improved, certainty, found, stated.outlying)


def choose(
    trials: Trials,
    evidence: Evidence,
    learn: Callable[[], list[Policy]],
    has_new_reward: bool = False,
    kept: Callable[[list[Candidate]], list[Candidate]] = list,
) -> tuple[Policy, Choice]:
    """`learn` gives the learned candidates, and is called only if one of them could be chosen.

    The logs say nothing of a reward that they were not measured by, so there the model needs less credit.
    `kept` gives the candidates that meet the run's limits, in the same order.
    """
    key, credit = trials.recipe.choice, _credit(trials, evidence, has_new_reward)
    model_judges = credit is None or credit >= _ENOUGH_CREDIT
    judge = "key" if key != "auto" else "model" if model_judges else "logs"
    clone, improved = [("clone", evidence.clone)], [("improved", policy) for policy in evidence.improved]
    returns: list[tuple[str, float]] = []
    if key == "learned" or judge == "model":
        learned = [
            ("learned", policy) for policy in learn() if key == "learned" or trials.is_supported(policy)
        ]
        candidates = kept(learned if key == "learned" else clone + improved + learned)
        returns = _returns(trials, candidates) if candidates[1:] else []
        kind, policy = candidates[_best(returns, trials, evidence)]
    else:
        if key == "auto" and improved and _risks_an_ending(trials):
            improved, judge = [], "risk"
        elif key == "auto" and improved and _exactness(trials) >= _LEAST_TO_OBJECT:
            returns = _returns(trials, clone + improved)
            improved = [
                each for each, (_, value) in zip(improved, returns[1:], strict=True) if value >= returns[0][1]
            ]
            judge = judge if improved else "objection"
        wanted = {"clone": clone, "improved": improved or clone}.get(key, improved + clone)
        kind, policy = kept(wanted)[0]
        judge = judge if kind == wanted[0][0] else "limits"
    return policy, Choice(
        kind=kind,
        judge=judge,
        certainty=round(evidence.certainty, 3),
        agreement=round(evidence.agreement, 3),
        credit=credit and round(credit, 3),
        has_new_reward=has_new_reward,
        model_returns=[(name, float(f"{value:.4g}")) for name, value in returns],
    )


def _returns(trials: Trials, candidates: list[Candidate]) -> list[tuple[str, float]]:
    kinds, policies = zip(*candidates, strict=True)
    return list(zip(kinds, trials.returns(policies), strict=True))


def _best(returns: list[tuple[str, float]], trials: Trials, evidence: Evidence) -> int:
    """The place of the largest gain over the first candidate. A tie goes to the earlier one.

    The model overrates what was fitted to please it, the less so the better it knows its steps and effects.
    """
    overrating = (1 - _exactness(trials)) * (1 - max(evidence.agreement, 0.0) ** 2 / 2) * evidence.certainty
    bar = max([value for _, value in returns[:1]] + [_least_worth_of_clone(trials)])
    gains = [0.0] + [
        (1 - overrating) * (value - bar) - _OF_THE_OUTLYING * evidence.outlying
        if kind == "learned"
        else value - bar
        for kind, value in returns[1:]
    ]
    return gains.index(max(gains))


def _least_worth_of_clone(trials: Trials) -> float:
    """One that was picked from several behaviours for its returns earns at least the usual return.

    A model of them all can miss its gait, and a candidate then gains there only by mending the model's fault.
    """
    release = trials.release
    return trials.reward.centre * logged_length(release) if release.behaviour.is_mixed else -math.inf


def _risks_an_ending(trials: Trials) -> bool:
    """Whether departures that gain one by one may add up to cross a rule's edge, and lose most steps."""
    world = trials.release.simulator
    # An environment has a rule, known or not. In a table, endings are mostly a matter of chance.
    is_by_rule = world.termination_fn is not None or (world.may_terminate and world.start is None)
    return is_by_rule and caution(trials.release, trials.usual.skill) > _MOST_CAUTION


def _exactness(trials: Trials) -> float:
    """From 0 to 1: the part of the model's error that goes when it is told the action."""
    error = trials.release.findings.error
    return max(0.0, 1 - 1 / error.action_gain) if error else 0.0


def _credit(trials: Trials, evidence: Evidence, has_new_reward: bool) -> float | None:
    """None for a model whose error no run tried to measure."""
    if "model_error" not in trials.release.findings:
        return None
    exactness, certainty = _exactness(trials), evidence.certainty
    # Logs that are sure of an effect show that the rewards can be learned, even where the linear fit is off.
    earned = min(_CREDIT_OF_AN_EXACT_STEP * exactness * (1 + certainty**2), _MOST_CREDIT)
    # Agreement settles the cases in between. A blind model gains nothing by it, and an exact one needs none.
    earned += 2 * exactness * (1 - exactness) * certainty * evidence.agreement
    return (_MOST_CREDIT if has_new_reward else earned) / caution(trials.release, trials.usual.skill)
