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
from pdmbrl.models.wandering import action_noise
from pdmbrl.models.world import WorldModel
from pdmbrl.nets.adam import Adam
from pdmbrl.runs.interrupts import raise_if_interrupted
from pdmbrl.runs.journal import Journal
from pdmbrl.tasks.envs import Env
from pdmbrl.tasks.task import Task
from pdmbrl.world.coding import coded
from pdmbrl.world.examples import dynamics_gradient, examples, on_device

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
    loss_gradient = dynamics_gradient(world, "huber", _HUBER_WIDTH)
    gradient = torch.zeros_like(network.weights)
    layers, gradient_layers = network.layers(network.weights), network.layers(gradient)
    for first in track(range(done, recipe.updates, _UPDATES_PER_CHECK), "pre-training"):
        rng, last = np.random.default_rng([seed, first]), min(first + _UPDATES_PER_CHECK, recipe.updates)
        for update in range(first, last):
            rows = torch.from_numpy(rng.integers(len(inputs), size=recipe.batch_size)).to(world.device)
            forward, wanted = network.run(layers, inputs[rows], world.products), targets[rows]
            by_output = loss_gradient(forward.outputs, wanted)
            forward.weight_gradient(by_output.div_(recipe.batch_size), gradient_layers)
            adam.step(gradient, recipe.learning_rate * (1 - update / recipe.updates))
        if last == recipe.updates or journal.due():
            journal.save(last, state, {})


def _steps(
    world: WorldModel, sources: PublicSources, recipe: PretrainingRecipe, seed: int
) -> list[Trajectories]:
    """Of each source, coded."""
    simulated = sources.simulator and simulate(world, sources.simulator, recipe.simulator_steps, seed)
    return [data for data in (simulated, sources.logs and coded(sources.logs, world.observations)) if data]


def _examples(world: WorldModel, sources: list[Trajectories]) -> tuple[Tensor, Tensor]:
    """The dynamics' inputs and targets, [examples, ...]."""
    found = []
    for data in sources:
        rows = np.random.default_rng(0).permutation(np.flatnonzero(data.has_next))[:_MOST_LOGGED_STEPS]
        found += [examples(world, data, rows, external) for external in {False, world.has_external}]
    inputs, targets = map(torch.cat, zip(*found, strict=True))
    return inputs, targets


def simulate(world: WorldModel, simulator: Task, steps: int, seed: int) -> Trajectories:
    """About that many `steps` of the noised prior, which cover the states that the data does."""
    rng, copies = np.random.default_rng(seed), min(_COPIES, steps)
    length, table, encoder = min(_LONGEST_EPISODE, world.horizon), [], world.observations
    generator = torch.Generator(world.device).manual_seed(seed)
    noise = action_noise(world, world.reset(256, generator))
    levels = noise * torch.linspace(*_NOISE_FACTORS, copies, device=world.device)[:, None]
    with blamed_on(f"The simulator {simulator.env_id}"), ExitStack() as stack, np.errstate(all="ignore"):
        envs = [stack.enter_context(simulator.open()) for _ in range(copies)]
        states = encoder.first_states(on_device(np.stack([_reset(env, rng) for env in envs]), world))
        ages = np.zeros(copies, int)
        for _ in track(range(steps // copies), "simulating"):
            raise_if_interrupted()
            taken = world.actions.restore(
                world.actions.noised(world.prior_choices(states), levels, generator)
            )
            actions = taken.cpu().numpy().clip(simulator.action_low, simulator.action_high)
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
