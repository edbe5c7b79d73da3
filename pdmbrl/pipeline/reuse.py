"""Releases of other runs that a run builds on: a world model, and a learned reward."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import get_args

from pdmbrl.common.destinations import PRIVACY_FILE
from pdmbrl.common.errors import UserError
from pdmbrl.config.train import MethodName, TrainConfig, TrainPrivacyConfig
from pdmbrl.loading.released_world import ReleasedWorld
from pdmbrl.loading.releases import check_same_env, load_reward_model, provenance_problem
from pdmbrl.methods import method_named
from pdmbrl.models.named_env import without_module
from pdmbrl.models.reward import RewardModel
from pdmbrl.models.world import WORLD_MODEL_FILE, Spaces
from pdmbrl.pipeline import resuming
from pdmbrl.pipeline.inputs import Dataset, load_dataset
from pdmbrl.pipeline.limit_names import respelt, spellings_among
from pdmbrl.pipeline.own_parts import OwnParts, ask_for_again
from pdmbrl.pipeline.setting_aside import training_part
from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.origins import is_demo, own_origin, started_with
from pdmbrl.runs.ownership import record_env


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def inherited(config: TrainConfig, source: ReleasedWorld, own_reward: bool = False) -> TrainConfig:
    """`config` with the method, privacy, task size, formulas and limits of the run that it reuses."""
    settings = source.settings
    privacy = _stated_privacy(source)
    if privacy.noise_multiplier is not None:  # Its epsilon was a result, and was not set.
        privacy = replace(privacy, epsilon=TrainPrivacyConfig().epsilon)
    method = settings["method"] if config.method == "private" else config.method
    if source.world.dynamics is None and config.allowed is None:
        raise UserError(
            f"{config.from_run} is a cloning run, with no world model to reuse. Give another run, or give "
            "`allowed`, which is all that can change."
        )
    if config.privacy not in (TrainPrivacyConfig(), privacy, replace(privacy, delta=None)):
        raise _fixed_guarantee(config, source)
    if method != settings["method"]:
        raise _fixed_method(config, source)
    if method not in get_args(MethodName):
        raise UserError(
            f"{config.from_run} was trained with method={method}, which this pdmbrl does not know. "
            "Upgrade pdmbrl, or get a new copy of the run."
        )
    check_same_env(str(config.from_run), source.world, config.env)
    if config.action_low is not None or config.horizon is not None:
        raise UserError(f"{config.from_run} has its action bounds and horizon already. Leave them out.")
    is_inherited = config.task_size == "auto" and "task_size" in method_named(method).takes
    task_size = settings.get("task_size", "auto") if is_inherited else config.task_size
    is_replaced = config.reward is not None or own_reward
    formula = config.reward_formula or (None if is_replaced else settings.get("reward_formula"))
    config = replace(config, allowed=source.allowed if config.allowed is None else config.allowed)
    costs, given = source.release.findings.get("costs"), config.limits or {}
    given = respelt(given, spellings_among(costs.values["columns"] if costs else (), given))
    config = replace(config, limits={**source.limits, **given} or None)
    return replace(config, method=method, privacy=privacy, task_size=task_size, reward_formula=formula)


def remember_env(source: ReleasedWorld) -> None:
    """Note the module that the user named for this model, so that a new run outlives the one that did."""
    if (env := source.world.env_id) and env != without_module(env):
        record_env(digest(source.content), env)


def refuse_given_defaults(config: TrainConfig, given: Collection[str]) -> None:
    """`inherited` takes a default as left out. Where the `given` keys are known, each must fit the model."""
    if not (config.from_run and RunFolder.is_run(config.from_run)):
        return
    if not (folder := RunFolder.open(config.from_run)).has(WORLD_MODEL_FILE):
        return
    source = ReleasedWorld.read(folder, config.env)
    if source.world.dynamics is None and config.allowed is None:  # `inherited` refuses that.
        return
    for key, value in vars(_stated_privacy(source)).items():
        if f"privacy.{key}" in given and getattr(config.privacy, key) not in (value, None):
            raise _fixed_guarantee(config, source)
    if "method" in given and config.method != source.settings["method"]:
        raise _fixed_method(config, source)


def _stated_privacy(source: ReleasedWorld) -> TrainPrivacyConfig:
    stated = source.settings["privacy"]
    return TrainPrivacyConfig(**stated | {"epsilon": float(stated["epsilon"])})


def _fixed_guarantee(config: TrainConfig, source: ReleasedWorld) -> UserError:
    return UserError(
        f"from={config.from_run} reuses a model whose guarantee is fixed (epsilon = "
        f"{source.guarantee.epsilon:.3g}). Leave out privacy.*, or train a new model."
    )


def _fixed_method(config: TrainConfig, source: ReleasedWorld) -> UserError:
    return UserError(
        f"{config.from_run} was trained with method={source.settings['method']}. Leave out method."
    )


def fitted_dataset(run: str, name: str | None, env: str | None, own: OwnParts) -> Dataset:
    """The data that the model of `run` saw, now at `name`, for a method whose policy stage reads it too.

    `env` is that model's environment, in the form that is safe to make.
    """
    folder = RunFolder.open(run)
    origin = own_origin(folder)
    start = resuming.saved_start((origin or folder).path)
    if start is None or start.settings.get("from_run"):
        raise UserError(
            f"This method learns its policy from the data too, and {run} does not record which that was. "
            "Give from= the whole folder of the run that fitted the model."
        )
    if own.data is None:
        name = name or (started_with(folder).get("dataset") if folder.is_own() else None)
    needed = {"env", "data"} if name is None else {"env"}
    ask_for_again(run, needed.intersection(start.facts.get("objects", ())), own.given())
    if own.data is None and origin is None and name is None and not is_demo(start.settings.get("dataset")):
        raise UserError(
            f"This method learns its policy from the data too, but {run} was not made with this PDMBRL_HOME, "
            "so the dataset that it names is not opened unasked. Give dataset= yourself."
        )
    saved = resuming.restored_config(start, run)
    env = env if saved.env and ":" in saved.env else saved.env
    name = name or (saved.dataset if own.data is None else None)
    dataset = load_dataset(replace(saved, dataset=name, env=env), own.data, own.env, start)
    if dataset.digest() != start.digests.get("dataset"):
        raise UserError(
            f"{dataset.records.data.source} is not the data that the model of {run} was fitted to, which "
            "its method needs again. Give that dataset, or train a new model."
        )
    return training_part(dataset, start.facts.get("aside"))


@dataclass(frozen=True)
class LearnedReward:
    run: str
    model: RewardModel
    guarantee: Guarantee

    @classmethod
    def read(cls, run: str, spaces: Spaces) -> "LearnedReward":
        model = load_reward_model(run)
        model.check_controls(spaces.observation_dim, spaces.action_dim)
        return cls(run, model, Guarantee.from_json(RunFolder.open(run).read_json(PRIVACY_FILE)))

    def digest(self) -> str:
        return digest(b"".join(tensor.numpy().tobytes() for tensor in self.model.state_dict().values()))

    def joined_with(self, world: ReleasedWorld) -> Guarantee:
        """The guarantee of a policy that is trained in `world` with this reward."""
        guarantee = replace(world.guarantee, reward=self.guarantee)
        problem = provenance_problem(self.run, digest(world.content))
        return guarantee.voided(problem) if problem else guarantee
