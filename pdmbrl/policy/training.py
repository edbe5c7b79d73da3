"""Learning a policy inside a world model."""

import math
from dataclasses import dataclass

import torch

from pdmbrl.common.compute import Compute
from pdmbrl.common.console import track, warn
from pdmbrl.common.errors import UserError
from pdmbrl.common.state import load_into, prefixed
from pdmbrl.config.recipe import PolicyRecipe
from pdmbrl.models.policy import Policy
from pdmbrl.models.release import Release
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.nets.sequential import SequentialNetwork
from pdmbrl.policy.learner import Learner, LearnerSetup, LoggedSteps
from pdmbrl.policy.rewards import RewardScale
from pdmbrl.policy.rollouts import Decisions, Rollouts, Starts
from pdmbrl.runs.interrupts import raise_if_interrupted
from pdmbrl.runs.journal import Journal

# In spreads of the data's reward. Few real policies stay this far above the data's mean.
_RUNAWAY_REWARD = 4.0


@dataclass(frozen=True)
class LoggedExperience:
    """What a method that is not private adds to the model: logged start states, steps and decisions."""

    starts: Starts
    steps: LoggedSteps
    decisions: Decisions


@torch.random.fork_rng(devices=[])
def train_policy(
    release: Release,
    learner: Learner,
    recipe: PolicyRecipe,
    reward: RewardScale,
    compute: Compute,
    seed: int,
    journal: Journal,
    logged: LoggedExperience | None = None,
    is_watched: bool = True,
) -> Policy:
    """The policy after the last update. None is ever picked by its score in a real environment.

    One that `is_watched` earns a warning if it seems to exploit the model.
    """
    torch.default_generator.manual_seed(seed)
    world, generator = release.simulator, compute.generator(seed)
    sizes = world.schema.state_width, world.schema.choice_dim
    failure_reward = (reward.of_failure - reward.centre) / reward.scale
    actor = learner.start(
        LearnerSetup(
            *sizes, recipe, compute, seed, generator, logged.steps if logged else None, failure_reward
        )
    )
    assert isinstance(actor, EnsembleMLP | SequentialNetwork)
    prior = release.behaviour.clone if recipe.anchor else None
    policy = Policy(world.observations, world.actions, actor, prior, recipe.reach, recipe.exploration)
    starts, decisions = (logged.starts, logged.decisions) if logged else (world.reset, None)
    rollouts = Rollouts(release, policy, recipe, reward, starts, generator, learner.values, decisions)
    weights = {"actor": actor.weights} if isinstance(actor, EnsembleMLP) else actor.state_dict()

    done = 0
    if saved := journal.restore():
        done, tensors, meta = saved
        if done == recipe.updates:
            load_into(weights, tensors)
            return policy
        load_into(weights | learner.state() | prefixed("rollouts", rollouts.state()), tensors)
        if meta["device"] == compute.device.type:
            generator.set_state(tensors["generator"])
    watch = _RunawayWatch(reward, recipe.discount)
    for first in track(range(done, recipe.updates, learner.updates_per_batch), "policy"):
        last = min(first + learner.updates_per_batch, recipe.updates)
        batch, means = rollouts.collect()
        reported = means | dict(learner.learn(batch, range(first, last)) or {})
        figures = {name: float(value) for name, value in reported.items()}
        if is_watched:
            watch.check(figures["model_reward"], figures.get("value", 0.0))
        journal.log(last, {f"policy/{name}": value for name, value in figures.items()})
        if last == recipe.updates:
            journal.save(last, weights, {})
        elif journal.due() and not learner.state():
            raise_if_interrupted()
        elif journal.due():
            state = weights | learner.state() | prefixed("rollouts", rollouts.state())
            journal.save(last, state | {"generator": generator.get_state()}, {"device": compute.device.type})
    return policy


class _RunawayWatch:
    """Warns, once each, of the two usual signs that the policy is exploiting the model."""

    def __init__(self, reward: RewardScale, discount: float) -> None:
        self._reward, self._discount = reward, discount
        self._warned: set[str] = set()

    def check(self, mean_reward: float, mean_value: float) -> None:
        if not math.isfinite(mean_value):
            raise UserError(
                "The critics diverged. Lower policy.critic_learning_rate; from=RUN reuses the model."
            )
        lead = (mean_reward - self._reward.centre) / self._reward.scale
        if lead > _RUNAWAY_REWARD:
            self._warn("reward", f"The model's reward is {lead:.1f} spreads above the data's mean")
        if mean_value * (1 - self._discount) > 2 * max(lead, 0) + _RUNAWAY_REWARD:
            self._warn("critic", "The critics expect far more than the model's rewards can add up to")

    def _warn(self, sign: str, finding: str) -> None:
        if sign not in self._warned:
            self._warned.add(sign)
            warn(
                f"{finding}, so the policy may be exploiting the model. Raise policy.anchor or "
                "policy.penalty_weight; with from=RUN that costs no epsilon."
            )
