"""Recording a dataset in an environment."""

from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import numpy as np

from pdmbrl.common.console import track
from pdmbrl.common.cores import shared_cores
from pdmbrl.common.errors import UserError
from pdmbrl.config.collect import CollectConfig
from pdmbrl.data.collecting import agents
from pdmbrl.data.collecting.recording import Recorder
from pdmbrl.data.collecting.write import check_destination, write_dataset
from pdmbrl.data.limits import check_shape
from pdmbrl.data.trajectories import demo
from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.tasks.task import Task, load_task

BEHAVIOURS = ("random", "medium", "replay", "demo")
STEPS_TO_REACH_TARGET, EPISODES_WITHOUT_TARGET = 300_000, 20


@dataclass(frozen=True)
class Collected:
    """What `collect` recorded, and where it is."""

    out: Path
    episodes: int
    transitions: int
    mean_return: float


@shared_cores()
def collect(config: CollectConfig) -> Collected:
    """Record `config.episodes` and write them to `config.out`. Raises `UserError` on a user's mistake."""
    _check_settings(config)
    task = load_task(config.env)
    horizon = min(filter(None, (config.horizon, task.horizon)), default=None)
    if horizon is None:
        raise UserError(f"{config.env} has no time limit, so an episode may never end. Set horizon=N.")
    shortest = horizon if task.never_terminates else 1
    check_shape("The recording", config.episodes * shortest, task.observation_dim, task.action_dim)
    if task.actions.choices() and config.behaviour != "random":
        raise UserError(f"{config.env} has discrete actions, which only behaviour=random can take.")
    if config.behaviour == "demo":
        data = demo.pendulum_demo(config.episodes, config.seed)
    else:
        with task.open() as opened:
            data = _record(config, Recorder(gym.wrappers.TimeLimit(opened, horizon), task), horizon)
    returns = data.returns()
    assert returns is not None
    out = write_dataset(data, config.out, config.format)
    return Collected(out, data.episodes, data.steps, float(returns.mean()))


def _record(config: CollectConfig, env: Recorder, horizon: int) -> Trajectories:
    if config.behaviour == "replay":
        agents.learn_for_episodes(env, config.seed, config.episodes, horizon)
        return env.take()
    task, rng = env.task, np.random.default_rng(config.seed)
    behaviour = None
    if config.behaviour == "medium":
        target = _medium_return(config, task)
        default = EPISODES_WITHOUT_TARGET * horizon if target is None else STEPS_TO_REACH_TARGET
        behaviour = agents.train_sac(env, config.seed, config.train_steps or default, target)
        if config.replay_out:
            write_dataset(env.take(), config.replay_out, config.format)
        elif env.returns:
            env.take()
    elif config.behaviour != "random":
        behaviour = agents.load_checkpoint(_checkpoint(config.behaviour), task, config.seed)
    low, high = task.action_low, task.action_high
    for _ in track(range(config.episodes), "Recording"):
        observation, done = env.reset(seed=int(rng.integers(2**31)))[0], False
        while not done:
            if behaviour is None:
                action = task.random_actions(rng, 1)[0]
            else:
                action = behaviour(observation) + config.noise * (high - low) / 2 * rng.normal(size=len(low))
            observation, _, terminated, truncated, _ = env.step(action.astype(np.float32).clip(low, high))
            done = terminated or truncated
    return env.take()


def _medium_return(config: CollectConfig, task: Task) -> float | None:
    if config.target_return is not None or config.train_steps is not None or task.reference is None:
        return config.target_return
    random, expert = task.reference
    return random + (expert - random) / 3


def _checkpoint(behaviour: str) -> Path:
    # Stable-Baselines3 adds .zip to the name that it is asked to save under.
    for path in (Path(behaviour).expanduser(), Path(f"{behaviour}.zip").expanduser()):
        if path.is_file():
            return path
    raise UserError(
        f"behaviour={behaviour} is no file. Use {', '.join(BEHAVIOURS)}, or a Stable-Baselines3 checkpoint."
    )


def _check_settings(config: CollectConfig) -> None:
    CollectConfig.require(config)
    if config.behaviour not in BEHAVIOURS:
        _checkpoint(config.behaviour)
    for key in ("train_steps", "target_return", "replay_out"):
        if getattr(config, key) is not None and config.behaviour != "medium":
            raise UserError(f"{key} works with behaviour=medium only. Leave it out.")
    if config.noise and config.behaviour in ("random", "replay", "demo"):
        raise UserError(f"behaviour={config.behaviour} takes no added noise. Leave out noise.")
    if config.behaviour == "demo" and (config.env != demo.ENV_ID or config.horizon is not None):
        raise UserError(
            f"behaviour=demo drives whole episodes of one task. Use env={demo.ENV_ID}, no horizon."
        )
    outs = [
        check_destination(out, config.format)[0].resolve() for out in (config.out, config.replay_out) if out
    ]
    if len(set(outs)) < len(outs):
        raise UserError("out and replay_out are the same. Give each its own path.")
