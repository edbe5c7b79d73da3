"""Differentially private model-based reinforcement learning from logged trajectories.

The names in `__all__` are the public API. Each is imported on first use, so that the command line's help
does not wait for torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pdmbrl.common.errors import UserError
    from pdmbrl.config.evaluate import EvaluateConfig
    from pdmbrl.config.export import ExportConfig
    from pdmbrl.config.reward import RewardConfig
    from pdmbrl.config.train import (
        ModelConfig,
        PolicyConfig,
        PriorConfig,
        PrivacyConfig,
        TrainConfig,
        TrainPrivacyConfig,
    )
    from pdmbrl.data.trajectories.load import load_trajectories
    from pdmbrl.models.gym_env import WorldModelEnv
    from pdmbrl.models.loading import load_policy, load_reward_model
    from pdmbrl.pipeline import train
    from pdmbrl.pipeline.resuming import saved_config
    from pdmbrl.pipeline.reward import learn_reward
    from pdmbrl.policy.export import export_policy
    from pdmbrl.reports.evaluation import evaluate
    from pdmbrl.text.reward import load_text_reward

__all__ = [
    "EvaluateConfig",
    "ExportConfig",
    "ModelConfig",
    "PolicyConfig",
    "PriorConfig",
    "PrivacyConfig",
    "RewardConfig",
    "TrainConfig",
    "TrainPrivacyConfig",
    "UserError",
    "WorldModelEnv",
    "evaluate",
    "export_policy",
    "learn_reward",
    "load_policy",
    "load_reward_model",
    "load_text_reward",
    "load_trajectories",
    "saved_config",
    "train",
]

_MODULES = {
    "EvaluateConfig": "config.evaluate",
    "ExportConfig": "config.export",
    "ModelConfig": "config.train",
    "PolicyConfig": "config.train",
    "PriorConfig": "config.train",
    "PrivacyConfig": "config.train",
    "RewardConfig": "config.reward",
    "TrainConfig": "config.train",
    "TrainPrivacyConfig": "config.train",
    "UserError": "common.errors",
    "WorldModelEnv": "models.gym_env",
    "evaluate": "reports.evaluation",
    "export_policy": "policy.export",
    "learn_reward": "pipeline.reward",
    "load_policy": "models.loading",
    "load_reward_model": "models.loading",
    "load_text_reward": "text.reward",
    "load_trajectories": "data.trajectories.load",
    "saved_config": "pipeline.resuming",
    "train": "pipeline",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'pdmbrl' has no attribute '{name}'")
    return getattr(importlib.import_module(f"pdmbrl.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
