"""Tasks that can be drawn from their observations, as thick lines in a plane."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdmbrl.tasks.envs import family, make_env

Floats = NDArray[np.floating[Any]]

# For each MuJoCo task: how many of its first positions the observation leaves out, and the axis that points
# up.
_ROBOTS = {
    "HalfCheetah": (1, 2),
    "Hopper": (1, 2),
    "Walker2d": (1, 2),
    "Ant": (2, 2),
    "Humanoid": (2, 2),
    "HumanoidStandup": (2, 2),
    "Swimmer": (2, 1),
    "InvertedPendulum": (0, 2),
    "InvertedDoublePendulum": (0, 2),
    "Reacher": (0, 1),
}
_SPHERE, _CAPSULE = 2, 3


@dataclass(frozen=True)
class Scene:
    """`lines` turns observations [steps, obs] into their ends [steps, lines, 2, 2], as x and height."""

    lines: Callable[[Floats], Floats]
    widths: list[float]
    seconds: float
    """Of one step."""
    speed_column: int | None = None
    """The observation that is the forward speed, if the view follows a body that travels."""
    has_ground: bool = False


def scene_of(env_id: str | None, settings: dict[str, Any], observation_dim: int) -> Scene | None:
    name = family(env_id) if env_id else None
    if name == "Pendulum" and observation_dim == 3:
        return Scene(_pendulum, [0.12, 0.3], 0.05)
    if name == "CartPole" and observation_dim == 4:
        return Scene(_cart_pole, [0.3, 0.08], 0.02, has_ground=True)
    if env_id is None or name not in _ROBOTS:
        return None
    with make_env(env_id, settings) as env:
        robot: Any = env.unwrapped
    if not hasattr(robot, "model") or settings.get("exclude_current_positions_from_observation") is False:
        return None
    return _robot(str(name), robot.model, float(robot.dt))


def _pendulum(observations: Floats) -> Floats:
    angles = np.arctan2(observations[:, 1], observations[:, 0])
    tips = np.column_stack([-np.sin(angles), np.cos(angles)])
    return np.stack([np.stack([0 * tips, tips], 1), np.stack([tips, tips], 1)], 1)


def _cart_pole(observations: Floats) -> Floats:
    carts = np.column_stack([observations[:, 0], np.full(len(observations), 0.15)])
    angles = observations[:, 2]
    tips, half = carts + np.column_stack([np.sin(angles), np.cos(angles)]), np.array([0.15, 0])
    return np.stack([np.stack([carts - half, carts + half], 1), np.stack([carts, tips], 1)], 1)


def _robot(name: str, model: Any, seconds: float) -> Scene:
    import mujoco

    (hidden, up), data = _ROBOTS[name], mujoco.MjData(model)
    is_round = np.isin(model.geom_type, (_SPHERE, _CAPSULE))
    parts = np.flatnonzero(is_round & (model.geom_bodyid > 0))
    halves = model.geom_size[parts, 1:2] * (model.geom_type[parts, None] == _CAPSULE)

    def lines(observations: Floats) -> Floats:
        found = np.empty((len(observations), len(parts), 2, 2), np.float32)
        for step, positions in enumerate(_positions(name, observations, model.nq - hidden)):
            data.qpos[:hidden], data.qpos[hidden:] = 0.0, positions
            mujoco.mj_kinematics(model, data)
            centres, along = data.geom_xpos[parts], halves * data.geom_xmat[parts, 2::3]
            found[step] = np.stack([centres - along, centres + along], 1)[..., [0, up]]
        return found

    widths = (2 * model.geom_size[parts, 0]).tolist()
    return Scene(
        lines, widths, seconds, model.nq - hidden if hidden else None, has_ground=bool(hidden) and up == 2
    )


def _positions(name: str, observations: Floats, count: int) -> Floats:
    if name == "InvertedDoublePendulum":
        return np.column_stack([observations[:, 0], np.arctan2(observations[:, 1:3], observations[:, 3:5])])
    if name == "Reacher":
        return np.column_stack([np.arctan2(observations[:, 2:4], observations[:, :2]), observations[:, 4:6]])
    return observations[:, :count]
