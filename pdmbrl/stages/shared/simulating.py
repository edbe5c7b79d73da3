"""Steps in a public simulator, taken by the noised clone or by a learned policy."""

from collections.abc import Callable
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor

from pdmbrl.common.console import track
from pdmbrl.common.errors import UserError, blamed_on
from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.models.clone_rollouts import action_noise
from pdmbrl.models.policy import Policy
from pdmbrl.models.release import Release
from pdmbrl.models.world import Simulator
from pdmbrl.runs.interrupts import raise_if_interrupted
from pdmbrl.stages.shared.examples import on_device
from pdmbrl.tasks.envs import Env
from pdmbrl.tasks.task import Task

Driver = Callable[[Tensor], Tensor]
"""From the states [copies, ...] of one step to their actions, both in the task's units."""

_COPIES, _LONGEST_EPISODE = 32, 300
# Wider than the logged noise, since the policy will leave the logged behaviour.
_NOISE_FACTORS, _POLICY_NOISE = (0.4, 2.4), 0.25
# From one step's noise to the next. A policy holds its actions, where logged noise does not.
_NOISE_CORRELATIONS = (0.0, 0.0, 0.5, 0.8, 0.9)


def noised_clone(release: Release, seed: int, holds_noise: bool = False) -> Driver:
    """It covers the states that the data does."""
    world, choices = release.simulator, release.behaviour.choices
    generator = torch.Generator(world.device).manual_seed(seed)
    levels = action_noise(release, world.reset(256, generator)) * _noise_factors(world)
    if holds_noise:
        return _with_held_noise(world, choices, levels, generator)
    return lambda states: world.actions.restore(world.actions.noised(choices(states), levels, generator))


def noised_policy(world: Simulator, policy: Policy, seed: int) -> Driver:
    """It covers the states that a learned policy goes to."""
    levels = _POLICY_NOISE * _noise_factors(world)
    generator = torch.Generator(world.device).manual_seed(seed)
    return _with_held_noise(world, lambda states: world.actions(policy(states)), levels, generator)


def _noise_factors(world: Simulator) -> Tensor:
    return torch.linspace(*_NOISE_FACTORS, _COPIES, device=world.device)[:, None]


def _with_held_noise(
    world: Simulator, choose: Callable[[Tensor], Tensor], levels: Tensor, generator: torch.Generator
) -> Driver:
    """For continuous actions, which `choose` gives in half-ranges."""
    kept = levels.new_tensor(np.resize(_NOISE_CORRELATIONS, (_COPIES, 1)))
    noise = levels.new_zeros(_COPIES, world.spaces.action_dim)

    def drive(states: Tensor) -> Tensor:
        fresh = torch.randn(noise.shape, generator=generator, device=world.device)
        noise.mul_(kept).addcmul_((1 - kept**2).sqrt(), fresh)
        return world.actions.restore(choose(states) + levels * noise)

    return drive


@torch.no_grad()
def simulate(world: Simulator, simulator: Task, drive: Driver, steps: int, seed: int) -> Trajectories:
    """About that many `steps`, coded."""
    rng, table, encoder = np.random.default_rng(seed), [], world.observations
    length = min(_LONGEST_EPISODE, world.horizon)
    with blamed_on(f"The simulator {simulator.env_id}"), ExitStack() as stack, np.errstate(all="ignore"):
        envs = [stack.enter_context(simulator.open()) for _ in range(_COPIES)]
        states = encoder.first_states(on_device(np.stack([_reset(env, rng) for env in envs]), world))
        ages = np.zeros(_COPIES, int)
        for _ in track(range(max(1, steps // _COPIES)), "simulating"):
            raise_if_interrupted()
            actions = drive(states).cpu().numpy().clip(simulator.action_low, simulator.action_high)
            outcomes = [env.step(action) for env, action in zip(envs, actions, strict=True)]
            reached, rewards, terminated, truncated, _ = zip(*outcomes, strict=True)
            frames = np.array(reached, np.float32)
            rows = np.column_stack([states.cpu().numpy(), actions, frames, rewards]).astype(np.float32)
            finite, ages = np.isfinite(rows).all(1), ages + 1
            table.append(rows[finite])
            states = encoder.following(states, on_device(actions, world), on_device(frames, world))
            for index in np.flatnonzero(np.any([terminated, truncated, ~finite, ages >= length], 0)):
                first = on_device(_reset(envs[index], rng)[None], world)
                states[index], ages[index] = encoder.first_states(first)[0], 0
    if not (count := sum(map(len, table))):
        raise UserError(
            f"Every step of the simulator {simulator.env_id} holds NaN or an infinity. Correct it."
        )
    widths = np.cumsum([world.schema.state_dim, world.spaces.action_dim, world.observation_dim])
    seen, done, following, earned = np.split(np.concatenate(table), widths, 1)
    flags = np.ones(count, bool)
    return Trajectories(seen, done, earned[:, 0], following, flags, ~flags, np.arange(count + 1))


def _reset(env: Env, rng: np.random.Generator) -> np.ndarray:
    return np.asarray(env.reset(seed=int(rng.integers(2**31)))[0], np.float32)
