"""Gymnasium's control tasks, logged from scripted controllers that have lapses."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import FlattenObservation

import pdmbrl
from experiments.benchmark.controllers import Controller, swing_pendulum
from experiments.benchmark.simulator import Array, Columns
from experiments.benchmark.task import Keys, Predictor, Task
from experiments.datasets import make_cartpole
from pdmbrl.tasks.envs import make_env

FIELDS = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
# No log is made from this seed.
SCORING_SEED = 1_000_000
LOGGED_RETURN_EPISODES, LAPSE_STEPS = 300, 3


@dataclass
class Control(Task):
    """The reference is the controller without its lapses."""

    env_id: str
    controller: Controller
    episodes: int
    lapses: tuple[float, float] = (0.0, 0.0)
    """Each episode draws from this range the share of its time in which it holds a random action."""
    scored_episodes: int = 50
    epsilons: tuple[float, ...] = (1.0, 8.0)

    def log(self, episodes: int, seed: int) -> Columns:
        env, rng, rows = make_env(self.env_id), np.random.default_rng(seed), []
        env.action_space.seed(seed)
        for _ in range(episodes):
            seen, _ = env.reset(seed=int(rng.integers(2**31)))
            share, steps, is_over = rng.uniform(*self.lapses), 0, False
            while not is_over:
                if steps % LAPSE_STEPS == 0:
                    held = env.action_space.sample() if rng.random() < share else None
                action = self.controller(env, seen) if held is None else held
                following, reward, terminated, truncated, _ = env.step(action)
                rows.append((seen, action, reward, following, terminated, truncated))
                seen, steps, is_over = following, steps + 1, terminated or truncated
        columns = map(np.array, zip(*rows, strict=True))
        return {
            name: column.astype(np.float32) if column.dtype == float else column
            for name, column in zip(FIELDS, columns, strict=True)
        }

    def write(self, folder: Path, seed: int) -> Keys:
        np.savez(path := folder / "log.npz", **self.log(self.episodes, seed))
        return {"dataset": str(path), "env": self.env_id}

    def logged_return(self) -> float:
        rewards = self.log(LOGGED_RETURN_EPISODES, SCORING_SEED)["rewards"]
        return float(rewards.sum(dtype=float)) / LOGGED_RETURN_EPISODES

    def references(self) -> tuple[float, float]:
        return self.logged_return(), self._mean_return(
            lambda envs, seen: [self.controller(env, row) for env, row in zip(envs, seen, strict=True)]
        )

    def true_return(self, policy: Predictor) -> float:
        memory = None

        def act(_: list[gym.Env], seen: Array) -> Any:
            nonlocal memory
            actions, memory = policy.predict(seen, memory)
            return actions

        return self._mean_return(act)

    def _mean_return(self, act: Callable[[list[gym.Env], Array], Any]) -> float:
        """The episodes advance together, from the same starts for every policy."""
        envs = [FlattenObservation(make_env(self.env_id)) for _ in range(self.scored_episodes)]
        seen = np.array([env.reset(seed=SCORING_SEED + place)[0] for place, env in enumerate(envs)])
        total, going = 0.0, list(range(len(envs)))
        while going:
            actions = act(envs, seen)
            for place in list(going):
                seen[place], reward, terminated, truncated, _ = envs[place].step(actions[place])
                total += float(reward)
                if terminated or truncated:
                    going.remove(place)
        return total / len(envs)


class Demo(Control):
    def __init__(self) -> None:
        super().__init__("Pendulum-v1", swing_pendulum, 1000, scored_episodes=100, epsilons=(1.0,))

    def write(self, folder: Path, seed: int) -> Keys:
        return {"dataset": f"demo-{self.episodes}-seed{seed}"}

    def logged_return(self) -> float:
        return float(pdmbrl.load_trajectories(f"demo-5000-seed{SCORING_SEED}").returns().mean())


class DmCartpole(Control):
    def __init__(self, goal: str) -> None:
        self.gain: Array | None = None
        super().__init__(
            f"dm_control/cartpole-{goal}-v0", self._push, 3000, scored_episodes=10, epsilons=(1.0,)
        )

    def _push(self, env: gym.Env, seen: Array) -> Array:
        if self.gain is None:
            self.gain = make_cartpole.lqr_gain(env.unwrapped.physics)
        place, cosine, sine, speed, spin = seen
        return make_cartpole.scripted(np.array([[place, np.arctan2(sine, cosine), speed, spin]]), self.gain)

    def log(self, episodes: int, seed: int) -> Columns:
        return make_cartpole.generate(self.env_id, episodes, seed)
