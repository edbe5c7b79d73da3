"""A world model's measured error in plain words."""

from pdmbrl.models.world import WorldModel


def model_findings(world: WorldModel, falls_back: bool) -> list[str]:
    """Paragraphs for the statement. They follow from released values alone."""
    if (error := world.error) is None:
        return [
            "How good the world model is could not be measured: beside the privacy noise, too few units had "
            "steps that it was not fitted to. Do not rely on the policy without testing it."
        ]
    worst = max(range(len(error.columns)), key=error.columns.__getitem__)
    column = "the reward" if worst == world.observation_dim else f"observation {worst} (counted from 0)"
    margin = 2 * error.mean_noise
    findings = [
        "How good the world model is: on logged steps that it was not fitted to, its prediction of one step "
        f"is off by {error.mean:.1%} of the usual spread, give or take {margin:.1%} for the privacy noise. "
        f"It is worst for {column}, at {error.columns[worst]:.1%}. Without knowing the action taken, it "
        f"would be off {error.action_gain:.1f} times as far. This was measured within the same epsilon, and "
        "config.json has each column's figure. It says nothing of states that the logs never reach, or of "
        "the policy's return."
    ]
    if falls_back:
        findings.append(
            "That is too coarse to improve on the logged behaviour, so the policy is the private clone of "
            "that behaviour, unchanged. More data or a larger epsilon would help, and so would public.env or "
            "public.dataset. To learn in this model all the same, reuse it with from=RUN and any policy.* "
            "key."
        )
    return findings
