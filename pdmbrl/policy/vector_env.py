"""A released world model as a Gymnasium vector environment."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from pdmbrl.common.errors import UserError
from pdmbrl.config.limits import MAX_HORIZON, MAX_ROLLOUTS
from pdmbrl.models.loading import open_simulator
from pdmbrl.models.simulator import BatchedWorldModel, as_rows, not_negative, whole_number
from pdmbrl.nets.modules import ModuleFactory
from pdmbrl.policy.rewards import reward_scale
from pdmbrl.tasks.step_functions import StepFunction

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv

Array: TypeAlias = NDArray[Any]


class WorldModelVecEnv(VectorEnv[Array, Array, Array]):
    """Many episodes side by side in the world model that a run released. Using it costs no privacy.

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
        autoreset_mode: When a finished episode restarts: "NextStep", as is usual in Gymnasium, or "SameStep".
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
        if getattr(autoreset_mode, "value", autoreset_mode) not in ("NextStep", "SameStep"):
            raise UserError(f"autoreset_mode must be 'NextStep' or 'SameStep', but is {autoreset_mode!r}.")
        self.metadata = {"autoreset_mode": AutoresetMode(autoreset_mode)}
        world = open_simulator(run, env, dynamics, reward_fn, termination_fn)
        if not world.gives_rewards:
            raise UserError(f"The data of {run} had no rewards, so its model gives none. Pass reward_fn.")
        self._model = BatchedWorldModel(world, penalty, stochastic, model_noise, 0)
        self._penalty = not_negative("penalty_weight", penalty_weight) * reward_scale(world, 0).scale
        self._horizon = whole_number("horizon", world.horizon if horizon is None else horizon, 1, MAX_HORIZON)
        self.single_observation_space, self.single_action_space = self._model.spaces()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._observations: Array | None = None
        self._ages = np.zeros(self.num_envs, np.int64)
        self._finished = np.zeros(self.num_envs, bool)

    def reset(
        self,
        *,
        seed: int | None = None,
        options: dict[str, Any] | None = None,
        start_states: ArrayLike | None = None,
    ) -> tuple[Array, dict[str, Any]]:
        """Begin every episode, at `start_states` [num_envs, observation_dim] if they are given.

        Through a wrapper, give them as `options={"start_states": ...}`. Later episodes start as usual.
        Start states taken from the sensitive data are outside the guarantee, and so is all that follows them.
        """
        options = dict(options or {})
        start_states = options.pop("start_states", start_states)
        if options:
            raise UserError(f"reset has no option {next(iter(options))!r}. Its one option is 'start_states'.")
        super().reset(seed=seed)
        self._model.seed(int(self.np_random.integers(2**62)))
        if start_states is None:
            self._observations = self._model.reset(self.num_envs)
        else:
            size = self._model.observation_dim
            self._observations = as_rows("start_states", start_states, size, self.num_envs).numpy()
        self._ages[:], self._finished[:] = 0, False
        return self._observations.copy(), {}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        """One step of every episode, from `actions` [num_envs, action_dim]."""
        if self._observations is None:
            raise gym.error.ResetNeeded("Call reset() before step().")
        step, running = self._model.step(self._observations, self._model.from_space(actions)), ~self._finished
        self._observations = step.next_observations
        self._ages += 1
        rewards = running * (step.rewards - self._penalty * step.uncertainty).astype(np.float64)
        terminated, truncated = running & step.terminated, running & (self._ages >= self._horizon)
        info = {"uncertainty": step.uncertainty, "model_reward": step.rewards}
        info |= {f"_{name}": running for name in info}
        ended = terminated | truncated
        if self.metadata["autoreset_mode"] is AutoresetMode.NEXT_STEP:
            self._restart(self._finished)
            self._finished = ended
        elif ended.any():
            final = np.full(self.num_envs, None, object)
            for index in np.flatnonzero(ended):
                final[index] = self._observations[index].copy()
            info |= {"final_obs": final, "_final_obs": ended, "final_info": dict(info), "_final_info": ended}
            self._restart(ended)
        return self._observations.copy(), rewards, terminated, truncated, info

    def to_sb3(self) -> "VecEnv":
        """This environment as Stable-Baselines3 takes it. From here on its `autoreset_mode` is "SameStep"."""
        if find_spec("stable_baselines3") is None:
            raise UserError("to_sb3 needs Stable-Baselines3. Install it with: pip install stable-baselines3")
        from pdmbrl.policy.sb3_adapter import Sb3VecEnv

        self.metadata["autoreset_mode"] = AutoresetMode.SAME_STEP
        return Sb3VecEnv(self)

    def _restart(self, which: NDArray[np.bool_]) -> None:
        assert self._observations is not None
        if which.any():
            self._observations[which], self._ages[which] = self._model.reset(int(which.sum())), 0
