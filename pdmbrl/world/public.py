"""Pre-training the dynamics on a public simulator and public logs. Nothing here reads a private record."""

from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pdmbrl.common.console import track
from pdmbrl.common.errors import UserError, blamed_on
from pdmbrl.common.state import load_into, prefixed
from pdmbrl.config.recipe import PretrainingRecipe
from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.models.dynamics import huber_gradient
from pdmbrl.models.world import WorldModel
from pdmbrl.nets.adam import Adam
from pdmbrl.runs.interrupts import raise_if_interrupted
from pdmbrl.runs.journal import Journal
from pdmbrl.tasks.envs import Env
from pdmbrl.tasks.task import Task

_COPIES, _LONGEST_EPISODE = 32, 300
# Wider than the logged noise, since the policy will leave the logged behaviour.
_NOISE_FACTORS = (0.4, 2.4)
_UPDATES_PER_CHECK, _HUBER_WIDTH, _MOST_LOGGED_STEPS = 500, 0.2, 2_000_000


@dataclass(frozen=True)
class PublicSources:
    simulator: Task | None = None
    logs: Trajectories | None = None


def pretrain(
    world: WorldModel, sources: PublicSources, recipe: PretrainingRecipe, journal: Journal, seed: int
) -> None:
    """Fit the dynamics in place. The world's scalers and prior are noised already, so this is free."""
    assert world.dynamics is not None
    network = world.dynamics.network
    adam, done = Adam(network.weights), 0
    state = {"weights": network.weights, **prefixed("adam", adam.state)}
    if saved := journal.restore():
        done = saved[0]
        load_into(state, saved[1])
    if done == recipe.updates:
        return
    inputs, targets = _examples(world, _steps(world, sources, recipe, seed))
    gradient = torch.zeros_like(network.weights)
    layers, gradient_layers = network.layers(network.weights), network.layers(gradient)
    for first in track(range(done, recipe.updates, _UPDATES_PER_CHECK), "pre-training"):
        rng, last = np.random.default_rng([seed, first]), min(first + _UPDATES_PER_CHECK, recipe.updates)
        for update in range(first, last):
            rows = torch.from_numpy(rng.integers(len(inputs), size=recipe.batch_size)).to(world.device)
            forward, wanted = network.run(layers, inputs[rows], world.products), targets[rows]
            by_output = huber_gradient(forward.outputs, wanted, _HUBER_WIDTH)
            # Logs without rewards teach nothing about them.
            by_output.masked_fill_(wanted.isnan().repeat(1, 2), 0.0)
            forward.weight_gradient(by_output.div_(recipe.batch_size), gradient_layers)
            adam.step(gradient, recipe.learning_rate * (1 - update / recipe.updates))
        if last == recipe.updates or journal.due():
            journal.save(last, state, {})


def _steps(world: WorldModel, sources: PublicSources, recipe: PretrainingRecipe, seed: int) -> np.ndarray:
    """[steps, observation + action + next observation + reward]. A reward is NaN where it is not known."""
    tables = []
    if sources.simulator is not None:
        tables.append(simulate(world, sources.simulator, recipe.simulator_steps, seed))
    if (logs := sources.logs) is not None:
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(logs.has_next))[:_MOST_LOGGED_STEPS]
        rewards = np.full(len(rows), np.nan, np.float32) if logs.rewards is None else logs.rewards[rows]
        columns = [logs.observations[rows], logs.actions[rows], logs.next_observations[rows], rewards]
        tables.append(np.column_stack(columns))
    return np.concatenate(tables, dtype=np.float32)


def _examples(world: WorldModel, steps: np.ndarray) -> tuple[Tensor, Tensor]:
    """The dynamics' inputs [steps, in] and standardised targets [steps, targets]."""
    assert world.dynamics is not None
    size, spaces = world.observation_dim, world.spaces
    observations, actions, next_observations, rewards = (
        torch.from_numpy(steps).to(world.device).split([size, spaces.action_dim, size, 1], 1)
    )
    targets = torch.cat([next_observations - observations, rewards], 1)[:, : spaces.target_dim]
    inputs = world.dynamics.inputs(world.observations(observations), world.actions(actions))
    return inputs, world.targets(targets)


def simulate(world: WorldModel, simulator: Task, steps: int, seed: int) -> np.ndarray:
    """About that many `steps` of the noised prior, which cover the states that the data does."""
    rng, copies = np.random.default_rng(seed), min(_COPIES, steps)
    length, table = min(_LONGEST_EPISODE, world.horizon), []
    noise = world.action_noise(world.reset(256, torch.Generator(world.device).manual_seed(seed)))
    with blamed_on(f"The simulator {simulator.env_id}"), ExitStack() as stack, np.errstate(all="ignore"):
        envs = [stack.enter_context(simulator.open()) for _ in range(copies)]
        observations = np.stack([_reset(env, rng) for env in envs])
        ages, levels = np.zeros(copies, int), noise * np.linspace(*_NOISE_FACTORS, copies)[:, None]
        for _ in track(range(steps // copies), "simulating"):
            raise_if_interrupted()
            prior = world.actions(world.prior_actions(torch.from_numpy(observations).to(world.device)))
            noised = prior + prior.new_tensor(levels * rng.normal(size=prior.shape))
            actions = world.actions.restore(noised).cpu().numpy()
            actions = actions.clip(simulator.action_low, simulator.action_high)
            outcomes = [env.step(action) for env, action in zip(envs, actions, strict=True)]
            reached, rewards, terminated, truncated, _ = zip(*outcomes, strict=True)
            rows = np.column_stack([observations, actions, np.stack(reached), rewards]).astype(np.float32)
            finite = np.isfinite(rows).all(1)
            table.append(rows[finite])
            observations, ages = np.array(reached, np.float32), ages + 1
            for index in np.flatnonzero(np.any([terminated, truncated, ~finite, ages >= length], 0)):
                observations[index], ages[index] = _reset(envs[index], rng), 0
    if not sum(map(len, table)):
        raise UserError(
            f"Every step of the simulator {simulator.env_id} holds NaN or an infinity. Correct it."
        )
    return np.concatenate(table)


def _reset(env: Env, rng: np.random.Generator) -> np.ndarray:
    return np.asarray(env.reset(seed=int(rng.integers(2**31)))[0], np.float32)
