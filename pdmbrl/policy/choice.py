"""Which policy a run releases: the clone, the clone improved by the logs, or one learned in the model.

The choice reads the release alone, so it costs no privacy. The model judges the candidates where it has
earned that. Elsewhere the logs' own evidence does.
"""

from collections.abc import Callable
from dataclasses import dataclass

from pdmbrl.config.recipe import PolicyRecipe
from pdmbrl.models.choice import Choice
from pdmbrl.models.improvement import Improvement, Summary
from pdmbrl.models.parts import Part
from pdmbrl.models.policy import Policy
from pdmbrl.models.release import Release
from pdmbrl.policy.agreement import agreement
from pdmbrl.policy.evaluation import model_returns, within_support
from pdmbrl.policy.support import caution

# The model judges from this much credit on. Knowing exactly what an action does to the next step earns that
# alone, and so does agreeing with logs that are sure.
_ENOUGH_CREDIT, _CREDIT_OF_AN_EXACT_STEP, _MOST_CREDIT_OF_STEPS = 0.5, 0.75, 0.9
# Below this certainty the logs show nothing.
_LEAST_CERTAINTY = 0.05
_STRENGTHS = (0.3, 1.0)
# The model overrates what was fitted to please it, by about its measured error, up to this part of the gain.
_MOST_OVERRATING = 0.25
# A learned policy is blind to outlying rewards, and may lose this many times what they add up to.
_OF_THE_OUTLYING = 3.0


@dataclass(frozen=True)
class Evidence:
    """What the logs show of the run's reward.

    Attributes:
        clone: Calibrated, if the advantages were measured.
        improved: The weakest first. Empty where the logs show nothing.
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
    def of(cls, release: Release, advantages: Part | None, seed: int) -> "Evidence":
        world, clone = release.simulator, release.behaviour.clone

        def policy(advice: Improvement | None) -> Policy:
            return Policy(world.observations, world.actions, None, clone, advice=advice)

        if not (advantages and advantages.tensors):
            return cls(policy(None))
        stated = Summary.model_validate(advantages.values)
        calibrated, *improvements = (
            Improvement.of(world.schema, advantages, strength).to(world.device)
            for strength in (0, *_STRENGTHS)
        )
        certainty = stated.size**2 / (stated.size**2 + stated.error**2 + 1e-300)
        if certainty < _LEAST_CERTAINTY:
            return cls(policy(calibrated), (), certainty, outlying=stated.outlying)
        projection = advantages.tensors["projection"].to(world.device)
        found = agreement(release, improvements[-1], projection, stated.discount, seed)
        return cls(policy(calibrated), tuple(map(policy, improvements)), certainty, found, stated.outlying)


def choose(
    release: Release,
    evidence: Evidence,
    learn: Callable[[], list[Policy]],
    recipe: PolicyRecipe,
    has_new_reward: bool,
    seed: int,
    kept: Callable[[list[tuple[str, Policy]]], list[tuple[str, Policy]]] = list,
) -> tuple[Policy, Choice]:
    """`learn` gives the learned candidates, and is called only if one of them could be chosen.

    The logs say nothing of a reward that they were not measured by, so there the model judges.
    `kept` gives the candidates that meet the run's limits, in the same order.
    """
    credit, forced = _credit(release, evidence, seed), recipe.choice != "auto"
    model_judges = has_new_reward or credit is None or credit >= _ENOUGH_CREDIT
    improved = [("improved", policy) for policy in evidence.improved]
    if recipe.choice == "learned":
        candidates = [("learned", policy) for policy in learn()]
    elif recipe.choice == "auto" and model_judges:
        learned = within_support(release, learn(), seed)
        candidates = [("clone", evidence.clone), *improved, *(("learned", policy) for policy in learned)]
    else:
        candidates = improved[::-1] if recipe.choice != "clone" else []
        candidates += [] if forced and candidates else [("clone", evidence.clone)]
    favourite, candidates = candidates[0][0], kept(candidates)
    judge = "key" if forced else "model" if model_judges else "logs"
    if judge != "model" and recipe.choice != "learned":
        candidates, judge = candidates[:1], judge if candidates[0][0] == favourite else "limits"
    returns = (
        model_returns(release, [policy for _, policy in candidates], recipe, seed) if candidates[1:] else []
    )
    error = release.findings.error
    overrating = min(error.mean, _MOST_OVERRATING) if error else _MOST_OVERRATING
    gains = [
        (1 - overrating) * (value - returns[0]) - _OF_THE_OUTLYING * evidence.outlying
        if name == "learned"
        else value - returns[0]
        for (name, _), value in zip(candidates, returns, strict=False)
    ]
    # A tie goes to the candidate that is nearer to the clone.
    kind, policy = candidates[gains.index(max(gains)) if gains else 0]
    return policy, Choice(
        kind=kind,
        judge=judge,
        certainty=round(evidence.certainty, 3),
        agreement=round(evidence.agreement, 3),
        credit=credit and round(credit, 3),
        has_new_reward=has_new_reward,
        model_returns=[
            (name, float(f"{value:.4g}")) for (name, _), value in zip(candidates, returns, strict=False)
        ],
    )


def _credit(release: Release, evidence: Evidence, seed: int) -> float | None:
    """None for a model whose error no run tried to measure."""
    if "model_error" not in release.findings:
        return None
    error = release.findings.error
    exactness = max(0.0, 1 - 1 / error.action_gain) if error else 0.0
    # Logs that are sure of an effect show that the rewards can be learned, even where the linear fit is off.
    of_steps = min(_CREDIT_OF_AN_EXACT_STEP * exactness * (1 + evidence.certainty**2), _MOST_CREDIT_OF_STEPS)
    return evidence.certainty * evidence.agreement + of_steps / caution(release, seed)
