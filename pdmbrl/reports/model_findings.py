"""What a run found out, in plain words: its model's error, what its policy rests on, and its columns."""

from pdmbrl.common.text import one_line
from pdmbrl.models.choice import Choice
from pdmbrl.models.release import Release
from pdmbrl.tasks.schema import Column, Schema

_MOST_NAMED, _CLEAR, _AGREED = 12, 0.7, 0.4
_KINDS = {
    "clone": "an imitation of the logged behaviour",
    "improved": "the logged behaviour, moved towards the actions that gained most in the logs themselves",
    "learned": "one that was learned in the world model",
}
_UNTRUSTED = "The world model did not choose it, since it knows too little of what actions lead to."


def columns_finding(schema: Schema, formula: str | None) -> str:
    sentences = [f"Observations: {_named(schema.observations)}.", f"Actions: {_named(schema.actions)}."]
    sentences += [f"The policy sees the last {schema.history} steps."] * (schema.history > 1)
    sentences += [f"The outcome is {schema.outcome}."] * (schema.outcome is not None)
    sentences += [f"The reward was given as {one_line(formula)}."] if formula else []
    return " ".join([*sentences, "The columns' names, and what was declared of them, are taken as public."])


def _named(columns: tuple[Column, ...]) -> str:
    more = f" and {len(columns) - _MOST_NAMED:,} more" if len(columns) > _MOST_NAMED else ""
    return ", ".join(column.described() for column in columns[:_MOST_NAMED]) + more


def mixture_finding() -> str:
    return (
        "The logged units fall into groups that act differently, and the clone follows one of them: the one "
        "with the largest surplus of high returns, where closely cloned episodes count most. That assumes "
        "that the actions, and nothing unlogged, made those episodes better."
    )


def choice_finding(choice: Choice) -> str:
    return f"Which policy this is: {choice_in_words(choice)} `pdmbrl estimate` can test whether it gains."


def kind_in_words(kind: str) -> str:
    return _KINDS[kind]


def choice_in_words(choice: Choice) -> str:
    """What follows "The policy is": its kind, and why that was chosen."""
    sure = "clearly" if choice.certainty >= _CLEAR else "only faintly"
    if choice.judge == "key":
        why = "The run's settings asked for that, and it was not compared with the other kinds."
    elif choice.judge == "limits":
        why = "The logs favour other actions, but those could not be held to the limits."
    elif choice.judge == "objection":
        why = "The logs favour other actions, but the world model expects a loss from always taking them."
    elif choice.judge == "risk":
        why = f"The logs favour other actions, but here a small mistake can end an episode. {_UNTRUSTED}"
    elif choice.judge == "model":
        trust = "which predicts closely how an action changes the next step"
        if choice.certainty * choice.agreement >= _AGREED:
            trust = "which agrees with the logs on what the logged actions gain"
        if choice.has_new_reward:
            trust = "which alone can judge a reward that the logs were not measured by"
        elif choice.credit is None:
            trust = "whose error was not measured"
        why = f"It is the best candidate by the world model, {trust}. It may be wrong beyond the logs."
        if choice.kind != "learned" and any(kind == "learned" for kind, _ in choice.model_returns):
            why += " What learned policies gained there was discounted, since a model overrates those."
    elif choice.has_new_reward:
        why = f"The logs were not measured by this run's reward, so they cannot judge by it. {_UNTRUSTED}"
    elif choice.kind == "improved":
        limit = "A policy that departs at every step may gain less than single departures did, or lose."
        why = f"The logs show {sure} which actions those are. {limit} {_UNTRUSTED}"
    else:
        why = f"Beside chance and the privacy noise, the logs show no action to be better. {_UNTRUSTED}"
    return f"{_KINDS[choice.kind]}. {why}"


def model_finding(release: Release) -> str:
    world = release.simulator
    if (error := release.findings.error) is None:
        return (
            "How good the world model is could not be measured: beside the privacy noise, too few units had "
            "steps that it was not fitted to. Do not rely on the policy without testing it."
        )
    worst = max(range(len(error.columns)), key=error.columns.__getitem__)
    column = "the reward" if worst == world.observation_dim else world.schema.observations[worst].name
    miss = f"at {error.columns[worst]:.1%}"
    if worst in world.schema.categories:
        miss = f"whose true next value gets a chance of {max(0, 1 - error.columns[worst]):.0%}"
    margin = 2 * error.mean_noise
    return (
        "How good the world model is: on logged steps that it was not fitted to, its prediction of one step "
        f"is off by {error.mean:.1%} of the usual spread, give or take {margin:.1%} for the privacy noise. "
        f"It is worst for {column}, {miss}. Without knowing the action taken, it "
        f"would be off {error.action_gain:.1f} times as far. This was measured within the same epsilon, and "
        "config.json has each column's figure. It says nothing of states that the logs never reach, or of "
        "the policy's return."
    )
