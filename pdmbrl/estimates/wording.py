"""Why a verdict is what it is, and what it assumes, in one plain sentence each. Every figure is noised."""

from collections.abc import Mapping

from pdmbrl.estimates.findings import Doubt, Finding, Harm
from pdmbrl.estimates.horizon import BINS
from pdmbrl.estimates.logged import Logged, ReturnRange
from pdmbrl.models.judgement import Basis

_BASES: dict[Basis, str] = {
    "propensities": "It rests on what followed the logged actions, weighted by their logged chances.",
    "weights": "It rests on what followed the logged actions, weighted by a fit of how they were chosen.",
    "model": "It rests on playing each logged episode again in the run's world model, which predicts "
    "these logs well.",
}
_DOUBTS: dict[Doubt, str] = {
    "few_units": "There are too few units beside the privacy noise for any figure.",
    "unseen_rewards": "Too few returns differ from the rest to stand out from the privacy noise, so nothing "
    "bounds them. Give return_range, more units or more epsilon.",
    "actions": "These logs cannot judge it: in {beyond:.0%} of steps it takes an action that they hardly "
    "ever show in such a state.",
    "no_weights": "There are too few units beside the privacy noise to fit how the logged actions were "
    "chosen. Give more units, more epsilon, or columns.propensity.",
    "states": "These logs cannot judge it: its actions add up, and lead to states that they hardly show.",
    "strays": "These logs cannot judge it: played in the run's world model, it spends {beyond:.0%} of its "
    "steps in states or actions that they hardly show.",
    "memory": "A check that follows each episode's whole course points the other way, so a row does not "
    "hold all that matters.",
    "cutting": "Episodes stop early more or less often after the policy's actions, so they are not cut off "
    "by chance. If those stops are true ends, mark them with columns.terminated.",
    "disagreement": "The world model and the logs' own outcomes disagree on the gain, so a row may not hold "
    "all that matters.",
}


def reasons(finding: Finding, logs: Logged, reward: str, outcomes: Mapping[str, Finding]) -> list[str]:
    sentences = [_DOUBTS[finding.doubt].format(beyond=finding.beyond)] if finding.doubt else []
    if finding.has_figure:
        sentences.append(_BASES[finding.basis])
    if finding.has_figure and not finding.doubt:
        sentences.append(
            "Most of the interval is for what the logs cannot check, so more epsilon would do little."
            if finding.allowance > finding.gain.error
            else "Most of the interval is from sampling and noise, so more units would narrow it."
        )
    sentences += [
        f"Too few episodes differ in {name} to stand out from the privacy noise, so it has no figure."
        for name, own in outcomes.items()
        if own.doubt == "unseen_rewards"
    ]
    return [*sentences, f"The reward is {reward}.", *[_horizon(logs)] * logs.is_enough]


def group_reasons(finding: Finding, harm: Harm | None) -> list[str]:
    sentences = [_DOUBTS[finding.doubt].format(beyond=finding.beyond)] if finding.doubt else []
    if harm == "loss":
        sentences.append("The logs point to a lower return for this group.")
    elif harm and finding.has_figure:
        sentences.append(
            f"In {finding.beyond:.0%} of this group's steps it goes beyond what the logs show for that group."
        )
    return sentences


def _horizon(logs: Logged) -> str:
    horizon = logs.horizon
    if horizon.longest == 1:
        return "A return is that of one decision."
    if horizon.limit is None:
        return f"A return is that of a whole episode, which lasts about {logs.steps.length:,.0f} steps."
    steps = f"{horizon.limit:,} steps{' or so' * (horizon.longest > BINS)}"
    sentence = f"A return covers an episode's first {steps}, and says nothing of later ones"
    if not horizon.cut_short:
        return f"{sentence}."
    cut = f"{horizon.cut_short:.0%} of the episodes are cut off sooner"
    return f"{sentence}; {cut}, and the others stand in for them."


def assumptions(finding: Finding, logs: Logged, stated: ReturnRange | None, is_continuous: bool) -> list[str]:
    found = []
    if finding.has_figure:
        found += _of_the_basis(finding, logs.horizon.longest > 1, is_continuous)
    if finding.has_figure and finding.beyond >= 0.01:
        found.append(
            f"In the {finding.beyond:.0%} of its steps that go beyond the logs, the policy does nothing much "
            "better or worse than the logs show elsewhere."
        )
    if logs.horizon.cut_short:
        found.append(
            "Episodes that stop early with no termination were cut off by chance, as by an export date."
        )
    if stated:
        found.append(f"Every return lies from {stated[0]:g} to {stated[1]:g}, as return_range says.")
    elif logs.mean.clipping < float("inf"):
        found.append(f"Rare outcomes are no larger than the logs show: a return {_missed(logs)}.")
    return [*found, "Future units are like these, and the policy's actions are taken as it gives them."]


def outcome_assumptions(outcomes: Mapping[str, Logged]) -> list[str]:
    return [
        f"The column {name} is added up over an episode, and a total {_missed(logs)}."
        for name, logs in outcomes.items()
        if logs.mean.clipping < float("inf")
    ]


def group_assumptions(by: str) -> list[str]:
    return [f"In an episode's first row, {by} holds what was known before any action."]


def _missed(logs: Logged) -> str:
    reach, units = (float(f"{value:.2g}") for value in (logs.reach, 1 / logs.hidden))
    return (
        f"over {reach:,g} from the mean that befalls fewer than 1 logged unit in {units:,.0f} would have "
        "been missed"
    )


def _of_the_basis(finding: Finding, has_steps: bool, is_continuous: bool) -> list[str]:
    if finding.basis == "propensities":
        found = ["The logged propensities are the true chances of the actions that were taken."]
    else:
        found = [
            "Nothing unlogged drove the logged actions and also bore on what followed; no log can show that."
        ]
    if finding.basis == "model":
        return [
            *found,
            "A row holds all that matters for the next, and the logs' own outcomes did not gainsay that.",
        ]
    if finding.basis == "weights":
        found.append("The actions varied by chance about as a fit on the columns and their pairs says.")
    if is_continuous:
        found.append("Between the logged amounts and the policy's, the outcome follows a smooth curve.")
    if has_steps:
        found.append(
            "Nothing that the columns leave out builds up under the policy far past what it did in the logs."
        )
    if finding.ahead:
        found.append(f"An action has no effect after {finding.ahead:,} steps; the logs showed none.")
    return found
