"""Releases of other runs that a run builds on: a world model, and a learned reward."""

import hashlib
from dataclasses import dataclass, replace

from pdmbrl.common.errors import UserError
from pdmbrl.config.train import TrainConfig, TrainPrivacyConfig
from pdmbrl.models.reward import RewardModel, load_reward_model, provenance_problem
from pdmbrl.models.world import Spaces
from pdmbrl.pipeline.world_stage import ReleasedWorld
from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.runs.folder import RunFolder


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def inherited(config: TrainConfig, source: ReleasedWorld) -> TrainConfig:
    """`config` with the method and privacy settings of the world model that it reuses."""
    settings = source.settings
    privacy = TrainPrivacyConfig(**settings["privacy"] | {"epsilon": float(settings["privacy"]["epsilon"])})
    method = settings["method"] if config.method == "private" else config.method
    if source.world.dynamics is None:
        raise UserError(
            f"{config.from_run} is a cloning run, with no world model to reuse. Give another run."
        )
    if config.privacy not in (TrainPrivacyConfig(), privacy):
        raise UserError(
            f"from={config.from_run} reuses a model whose guarantee is fixed (epsilon = "
            f"{source.guarantee.epsilon:.3g}). Leave out privacy.*, or train a new model."
        )
    if method != settings["method"]:
        raise UserError(f"{config.from_run} was trained with method={settings['method']}. Leave out method.")
    if config.env is not None and config.env.lower() != (source.world.env_id or "none").lower():
        raise UserError(
            f"{config.from_run} was trained with env={source.world.env_id or 'none'}. Leave out env."
        )
    if config.action_low is not None or config.horizon is not None:
        raise UserError(f"{config.from_run} has its action bounds and horizon already. Leave them out.")
    return replace(config, method=method, privacy=privacy)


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
