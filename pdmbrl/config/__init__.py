"""Typed settings of each command, checked as they are made. Nothing here imports torch or Hydra."""

from pdmbrl.config.align import AlignConfig
from pdmbrl.config.audit import AuditConfig
from pdmbrl.config.budget import BudgetConfig
from pdmbrl.config.collect import CollectConfig
from pdmbrl.config.compare import CompareConfig
from pdmbrl.config.estimate import EstimateConfig, ReportConfig
from pdmbrl.config.evaluate import EvaluateConfig
from pdmbrl.config.export import ExportConfig
from pdmbrl.config.inspect import InspectConfig, PreviewConfig
from pdmbrl.config.ledger import LedgerConfig
from pdmbrl.config.queries import QueriesConfig
from pdmbrl.config.reward import RewardConfig, RewardPrivacy
from pdmbrl.config.score import ScoreConfig
from pdmbrl.config.text import TextConfig
from pdmbrl.config.train import (
    ModelConfig,
    PolicyConfig,
    PriorConfig,
    PrivacyConfig,
    PublicConfig,
    StartConfig,
    TrainConfig,
    TrainPrivacyConfig,
)

__all__ = [
    "AlignConfig",
    "AuditConfig",
    "BudgetConfig",
    "CollectConfig",
    "CompareConfig",
    "EstimateConfig",
    "EvaluateConfig",
    "ExportConfig",
    "InspectConfig",
    "LedgerConfig",
    "ModelConfig",
    "PolicyConfig",
    "PreviewConfig",
    "PriorConfig",
    "PrivacyConfig",
    "PublicConfig",
    "QueriesConfig",
    "ReportConfig",
    "RewardConfig",
    "RewardPrivacy",
    "ScoreConfig",
    "StartConfig",
    "TextConfig",
    "TrainConfig",
    "TrainPrivacyConfig",
]
