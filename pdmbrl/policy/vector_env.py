"""A released world model as a Gymnasium vector environment."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from pdmbrl.common.errors import UserError
from pdmbrl.config.limits import MAX_HORIZON, MAX_ROLLOUTS
from pdmbrl.loading.batched import BatchedWorldModel
from pdmbrl.loading.releases import open_release
from pdmbrl.models.arguments import not_negative, whole_number
from pdmbrl.models.env_spaces import Observations, actions_of
from pdmbrl.nets.modules import ModuleFactory
from pdmbrl.policy.resetting import Options, Seeds, Starts, requested_starts, seeds_of
from pdmbrl.policy.rewards import reward_scale
from pdmbrl.tasks.step_functions import StepFunction

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv

Array: TypeAlias = NDArray[Any]


class WorldModelVecEnv(VectorEnv[Any, Any, Array]):
    """Many episodes side by side in the world model that a run released. Using it costs no privacy.

    Its spaces are those of `WorldModelEnv`.
    Each step's `info` holds `uncertainty`, and `model_reward`, which is the reward before the penalty.

    Args:
        run: A run's folder, or its release/ folder.
        num_envs: Episodes that run side by side.
        penalty_weight: The reward is lowered by this, times the uncertainty, times the rewards' spread.
        penalty: The measure of uncertainty, as in `policy.penalty`.
        model_noise: Add noise of this many of the model's deviations to each next observation, so that an
            agent cannot balance on the model's errors.
        stochastic: Draw from a random member's Gaussian, in place of the members' mean.
        horizon: Truncate episodes after this many steps. By default, the task's own length.
        autoreset_mode: When a finished episode restarts: "NextStep", as is usual in Gymnasium, "SameStep",
            or "Disabled", which leaves it to `reset`.
        env: As in `load_world_model`.
        dynamics: As in `load_world_model`.
        reward_fn: As in `load_world_model`. Needed if the data had no rewards.
        termination_fn: As in `load_world_model`.
    """

    def __init__(
        self,
        run: str | Path,
        num_envs: int = 1,
        penalty_weight: float = 0.5,
        *,
        penalty: str = "pairwise",
        model_noise: float = 0.0,
        stochastic: bool = False,
        horizon: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        env: str | None = None,
        dynamics: ModuleFactory | None = None,
        reward_fn: StepFunction | None = None,
        termination_fn: StepFunction | None = None,
    ) -> None:
        self.num_envs = whole_number("num_envs", num_envs, 1, MAX_ROLLOUTS)
        if getattr(autoreset_mode, "value", autoreset_mode) not in (
            modes := [m.value for m in AutoresetMode]
        ):
            raise UserError(f"autoreset_mode must be one of {', '.join(modes)}, but is {autoreset_mode!r}.")
        self.metadata = {"autoreset_mode": AutoresetMode(autoreset_mode)}
        release = open_release(run, env, dynamics, reward_fn, termination_fn)
        world = release.simulator
        if not world.gives_rewards:
            raise UserError(f"The data of {run} had no rewards, so its model gives none. Pass reward_fn.")
        self._model = BatchedWorldModel(world, penalty, stochastic, model_noise, 0)
        self._penalty = not_negative("penalty_weight", penalty_weight) * reward_scale(release, 0).scale
        self._horizon = whole_number("horizon", world.horizon if horizon is None else horizon, 1, MAX_HORIZON)
        self._observations = Observations.of(world.schema)
        self._actions = actions_of(world.schema, world.action_low, world.action_high)
        self.single_observation_space = self._observations.space
        self.single_action_space = self._actions.space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._starts = Starts(BatchedWorldModel(world, penalty, stochastic, model_noise, 0))
        self._states: Array | None = None
        self._ages = np.zeros(self.num_envs, np.int64)
        self._finished = np.zeros(self.num_envs, bool)

    def reset(
        self, *, seed: Seeds = None, options: Options = None, start_states: Any = None
    ) -> tuple[Any, dict[str, Any]]:
        """Begin new episodes.

        Args:
            seed: One for each environment, or the first of seeds that count up. An environment's start
                states follow its own seed, and with None they go on from its last one.
            options: A mapping for all environments, or a list with one for each. `reset_mask`, of
                [num_envs] booleans, resets only those that it marks. `start_states` is as below.
            start_states: One observation, or one for each environment, at which to begin. Later episodes
                start as usual. States from the sensitive data are outside the guarantee, with all that
                follows them.
        """
        seeds = seeds_of(seed, self.num_envs)
        starts = requested_starts(options, start_states, self._observations, self.num_envs)
        if self._states is None:
            if len(starts) < self.num_envs:
                raise gym.error.ResetNeeded("Reset every environment once, before you give a reset_mask.")
            self._states = np.zeros((self.num_envs, self._model.observation_dim), np.float32)
        given = {index: own for index in starts if (own := seeds[index]) is not None}
        if given:  # The steps' draws are shared by all environments.
            super().reset(seed=int(np.random.default_rng(list(given.values())).integers(2**62)))
        self._model.seed(int(self.np_random.integers(2**62)))
        for index, start in starts.items():
            if index in given:
                self._starts.seed(index, given[index])
            self._restart(index, start)
        return self._observations.shown(self._states), {}

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        """One step of every episode. `actions` are of the action space, or what the run's policy predicts."""
        mode = self.metadata["autoreset_mode"]
        if self._states is None or (mode is AutoresetMode.DISABLED and self._finished.any()):
            raise gym.error.ResetNeeded("Call reset() before step(), and for each episode that has ended.")
        step = self._model.step(self._states, self._actions.codes(actions, (self.num_envs,)))
        self._states, running = step.next_observations, ~self._finished
        self._ages += 1
        rewards = running * (step.rewards - self._penalty * step.uncertainty).astype(np.float64)
        terminated, truncated = running & step.terminated, running & (self._ages >= self._horizon)
        info = {"uncertainty": step.uncertainty, "model_reward": step.rewards}
        info |= {f"_{name}": running for name in info}
        ended = terminated | truncated
        restarting, self._finished = ~running, ended.copy()
        if mode is AutoresetMode.SAME_STEP and ended.any():
            final, restarting = np.full(self.num_envs, None, object), restarting | ended
            final[ended] = np.fromiter(self._observations.listed(step.next_observations[ended]), object)
            info |= {"final_obs": final, "_final_obs": ended, "final_info": dict(info), "_final_info": ended}
        for index in np.flatnonzero(restarting).tolist():
            self._restart(index)
        return self._observations.shown(step.next_observations), rewards, terminated, truncated, info

    def to_sb3(self, from_zero: bool = False) -> "VecEnv":
        """This environment as Stable-Baselines3 takes it. From here on its `autoreset_mode` is "SameStep".

        Observations that its algorithms cannot take, and Dict and Tuple actions, become vectors.

        Args:
            from_zero: Number discrete actions from 0, as its algorithms need, where their space has another
                `start`. They then differ from the actions of the real environment and of the run's policy.
        """
        if find_spec("stable_baselines3") is None:
            raise UserError("to_sb3 needs Stable-Baselines3. Install it with: pip install stable-baselines3")
        from pdmbrl.policy.sb3_adapter import Sb3VecEnv

        self.metadata["autoreset_mode"] = AutoresetMode.SAME_STEP
        return Sb3VecEnv(self, self._observations, from_zero)

    def _restart(self, index: int, start: Array | None = None) -> None:
        assert self._states is not None
        self._states[index] = self._starts.following(index) if start is None else start
        self._ages[index], self._finished[index] = 0, False
