"""Learning a policy inside a world model."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pdmbrl.common.compute import Compute
from pdmbrl.common.console import track, warn
from pdmbrl.common.errors import UserError
from pdmbrl.common.state import load_into, prefixed
from pdmbrl.config.recipe import PolicyRecipe
from pdmbrl.models.policy import Policy
from pdmbrl.models.world import WorldModel
from pdmbrl.policy.ppo import Ppo
from pdmbrl.policy.replay import LoggedRows, ReplayedSac
from pdmbrl.policy.rollouts import RewardSignal, Rollouts, Starts
from pdmbrl.runs.journal import Journal

# In spreads of the data's reward. Few real policies stay this far above the data's mean.
_RUNAWAY_REWARD = 4.0


@dataclass(frozen=True)
class Experience:
    """What non-private MOPO adds to the model: logged start states, and logged rows for `Sac`."""

    starts: Starts
    rows: LoggedRows


def model_reward(world: WorldModel) -> RewardSignal:
    return RewardSignal(float(world.targets.centre[-1]), float(world.targets.scale[-1]))


@torch.no_grad()
def learned_reward(world: WorldModel, reward: Callable[[Tensor, Tensor], Tensor], seed: int) -> RewardSignal:
    """Give `reward`, which preferences fix only up to scale, unit spread on rollouts of the noised prior.

    Preferences between segments of one length leave its zero open too. That is set two spreads under the
    mean, so that staying alive is worth something.
    """
    generator = torch.Generator(world.device).manual_seed(seed)
    seen = reward(*world.wander(256, 200, generator))
    mean, spread = float(seen.mean()), float(seen.std()) or 1.0
    return RewardSignal(
        2.0, 1.0, lambda observations, actions: (reward(observations, actions) - mean) / spread + 2
    )


def train_policy(
    world: WorldModel,
    recipe: PolicyRecipe,
    reward: RewardSignal,
    compute: Compute,
    seed: int,
    journal: Journal,
    logged: Experience | None = None,
) -> Policy:
    """The policy after the last update. None is ever picked by its score in a real environment."""
    sizes = world.observation_dim, world.spaces.action_dim
    agent: Ppo | ReplayedSac
    if recipe.algorithm == "ppo":
        agent = Ppo(*sizes, recipe, compute, seed)
    else:
        agent = ReplayedSac(*sizes, recipe, compute, seed, logged.rows if logged else None)
    policy = Policy(
        world.observations, world.actions, agent.actor, world.prior if recipe.anchor else None, recipe.reach
    )
    generator = compute.generator(seed)
    rollouts = Rollouts(world, policy, recipe, reward, logged.starts if logged else world.reset, generator)
    state = agent.state() | prefixed("rollouts", rollouts.state())

    done = 0
    if saved := journal.restore():
        done, tensors, meta = saved
        if done == recipe.updates:
            agent.actor.weights.copy_(tensors["actor"])
            return policy
        load_into(state, tensors)
        if meta["device"] == compute.device.type:
            generator.set_state(tensors["generator"])
    watch = _RunawayWatch(reward, recipe.discount)
    for first in track(range(done, recipe.updates, agent.updates_per_batch), "policy"):
        last = min(first + agent.updates_per_batch, recipe.updates)
        batch, means = rollouts.collect()
        means |= agent.learn(batch, range(first, last), generator)
        figures = {name: float(value) for name, value in means.items()}
        watch.check(figures["model_reward"], figures["value"])
        journal.log(last, {f"policy/{name}": value for name, value in figures.items()})
        if last == recipe.updates:
            journal.save(last, {"actor": agent.actor.weights}, {})
        elif journal.due():
            journal.save(last, state | {"generator": generator.get_state()}, {"device": compute.device.type})
    return policy


class _RunawayWatch:
    """Warns, once each, of the two usual signs that the policy is exploiting the model."""

    def __init__(self, reward: RewardSignal, discount: float) -> None:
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
