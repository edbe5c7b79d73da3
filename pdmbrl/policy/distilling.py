"""A few rules that imitate a policy, on states that its world model makes up. That costs no privacy."""

import numpy as np
import torch
from torch import Tensor

from pdmbrl.models.allowed import affordable_states
from pdmbrl.models.policy import Policy
from pdmbrl.models.release import Release
from pdmbrl.models.rule_table import NEAR
from pdmbrl.models.rules import RuleList
from pdmbrl.policy.playing import Actor, logged_behaviour, play
from pdmbrl.policy.rule_tree import fit_rules

# For each actor. A wide state gets fewer, so that they fit in memory.
_STATES, _FEWEST_STATES, _MOST_VALUES = 12_000, 500, 1_000_000
_MOST_STEPS, _FEWEST_EPISODES = 250, 16


@torch.no_grad()
def distilled(release: Release, policy: Policy, most: int, seed: int) -> Policy:
    """At most `most` rules, with their shares and their agreement on fresh episodes of their own.

    They are fitted where the logs and the policy go, and then again with where they go themselves (DAgger).
    """
    generator, policy = torch.Generator().manual_seed(seed), policy.in_model()

    def fitted(states: Tensor) -> RuleList:
        return fit_rules(states.numpy(), policy(states).numpy(), policy, most)

    def visited(actor: Actor) -> Tensor:
        return _visited(release, actor, generator, affordable_states(policy.allowed))

    actors = (logged_behaviour(release, generator), policy)
    seen = torch.cat([visited(actor) for actor in actors])
    stated = fitted(seen)
    if release.simulator.horizon > 1:
        stated = fitted(torch.cat([seen, visited(policy.with_rules(stated).in_model())]))
    rules = policy.with_rules(stated).in_model()
    assert rules.rules is not None
    fresh = visited(rules)
    shares = np.bincount(rules.rules.acting(fresh), minlength=len(stated.rules)) / len(fresh)
    counted = [
        rule.model_copy(update={"share": round(share, 4)})
        for rule, share in zip(stated.rules, shares.tolist(), strict=True)
    ]
    return policy.with_rules(
        RuleList(rules=counted, blanks=stated.blanks, agreement=_agreement(rules, policy, fresh))
    )


def _visited(release: Release, actor: Actor, generator: torch.Generator, most: int) -> Tensor:
    """[rows, state_dim], of whole episodes or of their first steps. There are about `most` or fewer."""
    world = release.simulator
    wanted = min(most, max(_FEWEST_STATES, min(_STATES, _MOST_VALUES // world.schema.state_dim)))
    steps = min(world.horizon, _MOST_STEPS, most // _FEWEST_EPISODES)
    count = max(_FEWEST_EPISODES, min(wanted // steps, 8 * _MOST_VALUES // world.step_width))
    states: list[Tensor] = []
    while sum(map(len, states)) < wanted:
        states.append(torch.cat([step.states for step in play(world, actor, count, steps, generator)]))
    return torch.cat(states)


def _agreement(rules: Policy, policy: Policy, states: Tensor) -> float:
    """The share of the states where every discrete action is the same, and every amount is near."""
    is_amount = torch.tensor([not column.is_category for column in policy.schema.actions])
    slack = NEAR * (policy.actions.high - policy.actions.low) * is_amount
    return round(float(((rules(states) - policy(states)).abs() <= slack).all(1).float().mean()), 4)
