"""Releases of other runs that a run builds on: a world model, and a learned reward."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, replace

from pdmbrl.common.errors import UserError
from pdmbrl.config.train import TrainConfig, TrainPrivacyConfig
from pdmbrl.models.loading import load_reward_model, provenance_problem
from pdmbrl.models.reward import RewardModel
from pdmbrl.models.world import WORLD_MODEL_FILE, Spaces
from pdmbrl.pipeline import resuming
from pdmbrl.pipeline.inputs import Dataset, load_dataset
from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.runs.folder import RunFolder
from pdmbrl.world.released import ReleasedWorld


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def inherited(config: TrainConfig, source: ReleasedWorld) -> TrainConfig:
    """`config` with the method and privacy settings of the world model that it reuses."""
    settings = source.settings
    privacy = _stated_privacy(source)
    if privacy.noise_multiplier is not None:  # Its epsilon was a result, and was not set.
        privacy = replace(privacy, epsilon=TrainPrivacyConfig().epsilon)
    method = settings["method"] if config.method == "private" else config.method
    if source.world.dynamics is None:
        raise UserError(
            f"{config.from_run} is a cloning run, with no world model to reuse. Give another run."
        )
    if config.privacy not in (TrainPrivacyConfig(), privacy):
        raise _fixed_guarantee(config, source)
    if method != settings["method"]:
        raise _fixed_method(config, source)
    if config.env is not None and config.env.lower() != (source.world.env_id or "none").lower():
        raise UserError(
            f"{config.from_run} was trained with env={source.world.env_id or 'none'}. Leave out env."
        )
    if config.action_low is not None or config.horizon is not None:
        raise UserError(f"{config.from_run} has its action bounds and horizon already. Leave them out.")
    return replace(config, method=method, privacy=privacy)


def refuse_given_defaults(config: TrainConfig, given: Collection[str]) -> None:
    """`inherited` takes a default as left out. Where the `given` keys are known, each must fit the model."""
    if not (config.from_run and RunFolder.is_run(config.from_run)):
        return
    if not (folder := RunFolder.open(config.from_run)).has(WORLD_MODEL_FILE):
        return
    source = ReleasedWorld.read(folder)
    if source.world.dynamics is None:  # `inherited` refuses it whatever is given.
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


def mopo_dataset(run: str, name: str | None, visited: tuple[str, ...] = ()) -> Dataset:
    """MOPO's policy stage reads the data too, and it must be what the model of `run` saw, now at `name`."""
    if run in visited or (start := resuming.saved_start(run)) is None:
        raise UserError(
            f"method=mopo learns its policy from the data too, and {run} does not record which that was. "
            "Give from= the whole folder of the run that fitted the model."
        )
    origin = resuming.saved_config(run)
    if origin.from_run:
        return mopo_dataset(origin.from_run, name or origin.dataset, (*visited, run))
    dataset = load_dataset(replace(origin, dataset=name or origin.dataset))
    if dataset.digest() != start.digests["dataset"]:
        raise UserError(
            f"{dataset.records.data.source} is not the data that the model of {run} was fitted to, which "
            "method=mopo needs again. Give that dataset, or train a new model."
        )
    return dataset


@dataclass(frozen=True)
class LearnedReward:
    run: str
    model: RewardModel
    guarantee: Guarantee

    @classmethod
    def read(cls, run: str, spaces: Spaces) -> "LearnedReward":
        model = load_reward_model(run)
        model.check_controls(spaces.observation_dim, spaces.action_dim)
        return cls(run, model, Guarantee.from_json(RunFolder.open(run).read_json("privacy.json")))

    def digest(self) -> str:
        return digest(b"".join(tensor.numpy().tobytes() for tensor in self.model.state_dict().values()))

    def joined_with(self, world: ReleasedWorld) -> Guarantee:
        """The guarantee of a policy that is trained in `world` with this reward."""
        guarantee = replace(world.guarantee, reward=self.guarantee)
        problem = provenance_problem(self.run, digest(world.content))
        return guarantee.voided(problem) if problem else guarantee
