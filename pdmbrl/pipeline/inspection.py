"""A dataset described to its holder, with the noise that training on it would add. Nothing is spent."""

from dataclasses import dataclass
from typing import Any

from pdmbrl.common.console import warn
from pdmbrl.common.errors import UserError
from pdmbrl.config.inspect import InspectConfig
from pdmbrl.config.train import TrainConfig, TrainPrivacyConfig
from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.data.trajectories.load import load_trajectories
from pdmbrl.data.trajectories.summary import Summary, summarise
from pdmbrl.methods import recipes
from pdmbrl.models.world import Spaces
from pdmbrl.pipeline.inputs import problem_of
from pdmbrl.privacy.budget import Budget
from pdmbrl.tasks.task import Task, load_task
from pdmbrl.world.fitting import requests


@dataclass(frozen=True)
class Noise:
    """One mechanism. `noise_on_mean` is the deviation added to a round's mean, over the bound on one unit."""

    name: str
    noise_multiplier: float
    sampling_rate: float
    rounds: int
    noise_on_mean: float


@dataclass(frozen=True)
class Inspection:
    """What `inspect` found. Its figures are exact, so do not publish them."""

    summary: Summary
    """Counts, sizes, the mean return and warnings."""
    noise: tuple[Noise, ...]
    """The mechanisms that `train` would run. Empty if the data cannot be trained on."""


def inspect(config: InspectConfig, data: Any = None) -> Inspection:
    """Describe a dataset, and the noise that training on it would add. It costs no epsilon.

    The result holds exact figures, so it is not private: it is for the data's holder only.

    Args:
        config: the dataset, how to read it, and the guarantee whose noise to show.
        data: trajectories in memory, in any form that `load_trajectories` takes, in place of `dataset`.

    Raises:
        UserError: if the data cannot be read, or does not fit the environment.
    """
    InspectConfig.require(config)
    if data is not None and config.dataset is not None:
        raise UserError("`data` and `dataset` both give the trajectories. Leave one of them out.")
    training = TrainConfig(privacy=TrainPrivacyConfig(**vars(config.privacy)))
    data = load_trajectories(
        config.dataset if data is None else data,
        config.columns,
        env=config.env,
        encoding=config.encoding,
        date_format=config.date_format,
    )
    task = _task(config, data)
    summary = summarise(data, task)
    return Inspection(summary, () if data.discrete_actions else _noise(training, summary))


def _task(config: InspectConfig, data: Trajectories) -> Task | None:
    env = config.env or data.env_id
    if env is None or env.lower() == "none" or data.discrete_actions:
        return None
    try:
        return load_task(env)
    except UserError as error:
        if config.env:
            raise
        warn(f"The data is not checked against its environment. {error}")
        return None


def _noise(training: TrainConfig, summary: Summary) -> tuple[Noise, ...]:
    """The plans of `method=private`, were the noised count to come out exact."""
    privacy, count = training.privacy, summary.owners or summary.episodes
    bounds = (1.0,) * summary.action_dim  # only their number matters here
    spaces = Spaces(summary.observation_dim, bounds, bounds, summary.mean_return is not None, summary.env)
    budget = Budget(privacy.epsilon, privacy.delta, "unit", privacy.accountant)
    budget.release_count(count)
    plans = budget.divide(requests(recipes.world_recipe(training, problem_of(spaces, None), count)))
    return tuple(
        Noise(
            name,
            p.noise_multiplier,
            p.sampling_rate,
            p.rounds,
            p.noise_multiplier / (p.sampling_rate * count),
        )
        for name, p in plans.items()
    )
