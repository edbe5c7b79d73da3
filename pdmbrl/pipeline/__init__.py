"""A training run: its stages in order, and how it resumes."""

from pdmbrl.pipeline.stages import TrainResult, train

__all__ = ["TrainResult", "train"]
