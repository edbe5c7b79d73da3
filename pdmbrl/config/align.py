"""Settings of `pdmbrl align`."""

import math
from dataclasses import dataclass

from pdmbrl.common.errors import UserError

METHODS = ("rloo", "grpo", "best_of_n")


@dataclass(frozen=True)
class AlignConfig:
    reward: str
    """A run of `pdmbrl reward` on text, or its release/ folder."""
    model: str
    """The causal language model to start from: a Hugging Face name or a folder."""
    prompts: str
    """Public prompts: a .txt file with one a line, or JSONL, JSON, CSV or Parquet with a `prompt` column."""
    out: str = "runs/align"
    """The folder to write."""
    method: str = "rloo"
    """rloo or grpo train a LoRA adapter. best_of_n trains nothing, and keeps each prompt's best sample."""
    samples: int = 4
    """Responses drawn for each prompt: the n of best_of_n, and the group size of rloo and grpo."""
    steps: int = 100
    """Optimiser steps."""
    prompts_per_step: int = 4
    """Prompts in one step, or in one batch of best_of_n."""
    kl_weight: float = 0.05
    """Weight of the KL divergence from the starting model. The reward is scaled to a deviation of 1."""
    learning_rate: float = 3e-4
    """Adam's step size."""
    lora_rank: int = 8
    """Rank of the adapter on each linear layer."""
    max_new_tokens: int = 48
    """Longest response."""
    temperature: float = 1.0
    """Sampling temperature."""
    top_k: int = 0
    """Sample among the k likeliest tokens. 0 means all."""
    encoder: str | None = None
    """Where the reward's encoder is, if not under the name that the release gives."""
    seed: int = 0
    """Fixes the adapter's initial weights and the samples."""
    resume: bool = False
    """Continue an interrupted run in `out`."""
    device: str = "auto"
    """auto, cpu or cuda."""
    precision: str = "auto"
    """auto, float32 or bfloat16."""
    encoding: str | None = None
    """The encoding of a text file, such as cp1251, where the file leaves it open."""
    date_format: str | None = None
    """How a table spells its times, such as %d/%m/%Y, where the file leaves it open."""

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise UserError(f"method={self.method} is not known. Use one of: {', '.join(METHODS)}.")
        least = dict.fromkeys(("steps", "prompts_per_step", "lora_rank", "max_new_tokens"), 1)
        least |= {"samples": 1 if self.method == "best_of_n" else 2, "kl_weight": 0, "top_k": 0, "seed": 0}
        for key, bound in least.items():
            if not bound <= getattr(self, key) < 2**31:
                raise UserError(f"{key}={getattr(self, key)} is out of range. Give a number from {bound} up.")
        for key in ("learning_rate", "temperature"):
            if not 0 < getattr(self, key) < math.inf:
                raise UserError(f"{key}={getattr(self, key)} is out of range. Give a positive number.")
