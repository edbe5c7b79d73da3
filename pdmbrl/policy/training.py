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
from pdmbrl.policy.rollouts import ReplayBuffer, RewardSignal, Rollouts, Starts
from pdmbrl.policy.sac import Sac
from pdmbrl.runs.journal import Journal

UPDATES_PER_COLLECTION = 250
# In spreads of the data's reward. Few real policies stay this far above the data's mean.
_RUNAWAY_REWARD = 4.0


@dataclass(frozen=True)
class Experience:
    """What non-private MOPO adds to the model: logged start states, and logged rows for `Sac`."""

    starts: Starts
    rows: Callable[[int, torch.Generator], Tensor]


def model_reward(world: WorldModel) -> RewardSignal:
    return RewardSignal(float(world.targets.centre[-1]), float(world.targets.scale[-1]))


@torch.no_grad()
def learned_reward(world: WorldModel, reward: Callable[[Tensor, Tensor], Tensor], seed: int) -> RewardSignal:
    """Give `reward`, which preferences fix only up to scale, unit spread on rollouts of the noised prior.

    Preferences between segments of one length leave its zero open too. That is set two spreads under the
    mean, so that staying alive is worth something.
    """
    generator = torch.Generator(world.device).manual_seed(seed)
    observations, seen = world.reset(256, generator), []
    for _ in range(min(world.horizon, 200)):
        actions = world.actions(world.prior_actions(observations))
        actions = world.actions.restore(
            actions + 0.3 * torch.randn(actions.shape, generator=generator, device=world.device)
        )
        seen.append(reward(observations, actions))
        step = world.step(observations, actions, generator)
        observations = torch.where(
            step.terminated[:, None], world.reset(256, generator), step.next_observations
        )
    mean, spread = float(torch.cat(seen).mean()), float(torch.cat(seen).std()) or 1.0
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
    states, choices = world.observation_dim, world.spaces.action_dim
    sac = Sac(states, choices, recipe, compute, seed)
    prior = world.prior if recipe.anchor else None
    policy = Policy(world.observations, world.actions, sac.actor, prior, recipe.reach)
    generator = compute.generator(seed)
    rollouts = Rollouts(world, policy, recipe, reward, logged.starts if logged else world.reset, generator)
    buffer = ReplayBuffer(recipe.buffer_size, 2 * states + choices + 2, compute.device)
    state = (
        prefixed("sac", sac.state())
        | prefixed("rollouts", rollouts.state())
        | prefixed("buffer", buffer.state())
    )

    done = 0
    if saved := journal.restore():
        done, tensors, meta = saved
        if done == recipe.updates:
            sac.actor.weights.copy_(tensors["sac.actor"])
            return policy
        load_into(state, tensors)
        if meta["device"] == compute.device.type:
            generator.set_state(tensors["generator"])
    watch = _RunawayWatch(reward, recipe.discount)
    for first in track(range(done, recipe.updates, UPDATES_PER_COLLECTION), "policy"):
        rows, means = rollouts.collect()
        buffer.add(rows)
        last = min(first + UPDATES_PER_COLLECTION, recipe.updates)
        from_log = round(recipe.batch_size * recipe.logged_share) if logged else 0
        for update in range(first, last):
            batch = buffer.sample(recipe.batch_size - from_log, generator)
            if logged and from_log:
                batch = torch.cat([batch, logged.rows(from_log, generator)])
            noise = torch.randn(choices, 2 * recipe.batch_size, generator=generator, device=compute.device)
            # Slowing to a stop makes the final policy a settled one.
            sac.update(batch, noise, pace=min(1.0, 2.5 * (1 - update / recipe.updates)))
        means |= {"value": sac.mean_value, "temperature": sac.log_temperature.exp()}
        figures = {name: float(value) for name, value in means.items()}
        watch.check(figures["model_reward"], figures["value"])
        journal.log(last, {f"policy/{name}": value for name, value in figures.items()})
        if last == recipe.updates:
            journal.save(last, {"sac.actor": sac.actor.weights}, {})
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
