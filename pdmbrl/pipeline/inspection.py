"""A dataset described to its holder, with the noise that training on it would add. Nothing is spent."""

from dataclasses import dataclass, replace

from pdmbrl.common.console import warn
from pdmbrl.common.errors import UserError
from pdmbrl.config.inspect import InspectConfig
from pdmbrl.config.train import ModelConfig, PriorConfig, TrainConfig, TrainPrivacyConfig
from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.data.trajectories.load import DataSource
from pdmbrl.data.trajectories.memory import rereadable
from pdmbrl.data.trajectories.summary import Summary, summarise
from pdmbrl.methods import method_named
from pdmbrl.methods.problem import Cohort
from pdmbrl.methods.recipes import world_recipe
from pdmbrl.methods.stage_lists import stages_of
from pdmbrl.models.spaces import Spaces
from pdmbrl.pipeline.columns import check_categories, declared_schema, refuse_unlisted_actions
from pdmbrl.pipeline.problems import problem_of, task_for
from pdmbrl.pipeline.reading import read_data
from pdmbrl.pipeline.suggestion import train_command, with_discrete_actions
from pdmbrl.privacy.budget import Budget
from pdmbrl.privacy.delta import DEFAULT_DELTA, delta_for, warn_of_large_delta
from pdmbrl.stages.stage import requests_of
from pdmbrl.tasks.formula import Formula
from pdmbrl.tasks.schema import Schema
from pdmbrl.tasks.task import Task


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
    """The mechanisms that `train` would run."""
    schema: Schema | None = None
    """The columns as `train` would take them, given the keys in `command`."""
    command: str = ""
    """The `train` command to copy. Check any values and bounds that it adds, since they will be published."""
    delta: float = DEFAULT_DELTA
    """The delta at which `noise` is shown."""


def inspect(config: InspectConfig, data: DataSource | None = None) -> Inspection:
    """Describe a dataset, and the noise that training on it would add. It costs no epsilon.

    The result holds exact figures, so it is not private: it is for the data's holder only.

    Args:
        config: the dataset, how to read it, and the guarantee whose noise to show.
        data: trajectories in memory, in any form that `load_trajectories` takes, in place of `dataset`.

    Raises:
        UserError: if the data cannot be read, or does not fit the environment.
    """
    InspectConfig.require(config)
    data = rereadable(data)
    trajectories = read_data(config, data)
    task = _task(trajectories, config.env)
    summary, privacy = summarise(trajectories, task), TrainPrivacyConfig(**vars(config.privacy))
    if task is None:
        config, trajectories = with_discrete_actions(config, trajectories, data)
    schema = declared_schema(config, trajectories, task)
    refuse_unlisted_actions(trajectories, schema)
    check_categories(config, trajectories, schema)
    if config.reward_formula is not None:
        Formula(config.reward_formula, schema)
    summary = replace(summary, discrete_actions=summary.discrete_actions or bool(schema.action_groups))
    noise = _noise(privacy, summary, task, schema, config.reward_formula is not None)
    warn_of_large_delta(privacy.delta, units := summary.owners or summary.episodes)
    command = train_command(config, trajectories, schema, task)
    return Inspection(summary, noise, schema, command, delta_for(privacy.delta, units))


def _task(data: Trajectories, named: str | None) -> Task | None:
    try:
        return task_for(data, named)
    except UserError as error:
        if named:
            raise
        warn(f"The data is not checked against its environment. {error}")
        return None


def _noise(
    privacy: TrainPrivacyConfig, summary: Summary, task: Task | None, schema: Schema, has_formula: bool
) -> tuple[Noise, ...]:
    """The plans of `method=private`, were the noised count to come out exact."""
    count = summary.owners or summary.episodes
    bounds = (1.0,) * summary.action_dim  # only their number matters here
    spaces = Spaces(
        summary.observation_dim, bounds, bounds, summary.mean_return is not None, summary.env, columns=schema
    )
    problem = replace(
        problem_of(spaces, task.horizon if task else None, task is not None), has_formula=has_formula
    )
    budget = Budget(privacy.epsilon, delta_for(privacy.delta, count), "unit", privacy.accountant)
    budget.release_count(count)
    method, cohort = method_named(TrainConfig.method), Cohort(count, privacy.epsilon)
    stages = stages_of(world_recipe(method, problem, cohort, ModelConfig(), PriorConfig()))
    plans = budget.divide(requests_of(stages))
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
