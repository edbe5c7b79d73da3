"""Settings of `pdmbrl align`."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pdmbrl.common.errors import UserError
from pdmbrl.config import limits
from pdmbrl.config.checking import Checked
from pdmbrl.config.limits import check_size
from pdmbrl.config.value_types import (
    Device,
    NotNegative,
    Positive,
    Precision,
    Updates,
    Whole,
    between,
    seed_bits,
)


@dataclass(frozen=True)
class AlignConfig(Checked):
    """The settings of `align`."""

    reward: str
    """A run of `pdmbrl reward` on text, or its release/ folder."""
    model: str
    """The causal language model to start from: a Hugging Face name or a folder."""
    prompts: str
    """Public prompts: a .txt file with one a line, or JSONL, JSON, CSV or Parquet with a `prompt` column."""
    out: str = "runs/align"
    """The folder to write."""
    method: Literal["rloo", "grpo", "best_of_n"] = "rloo"
    """rloo or grpo train a LoRA adapter. best_of_n trains nothing, and keeps each prompt's best sample."""
    samples: Annotated[Whole, between(1, limits.MAX_RESPONSES)] = 4
    """Responses drawn for each prompt: the n of best_of_n, and the group size of rloo and grpo."""
    steps: Updates = 100
    """Optimiser steps."""
    prompts_per_step: Annotated[Whole, between(1, limits.MAX_RESPONSES)] = 4
    """Prompts in one step, or in one batch of best_of_n."""
    kl_weight: NotNegative = 0.05
    """Weight of the KL divergence from the starting model. The reward is scaled to a deviation of 1."""
    learning_rate: Positive = 3e-4
    """Adam's step size."""
    lora_rank: Annotated[Whole, between(1, limits.MAX_LORA_RANK)] = 8
    """Rank of the adapter on each linear layer."""
    max_new_tokens: Annotated[Whole, between(1, limits.MAX_TOKENS)] = 48
    """Longest response."""
    temperature: Positive = 1.0
    """Sampling temperature."""
    top_k: Annotated[Whole, between(0, 2**31 - 1)] = 0
    """Sample among the k likeliest tokens. 0 means all."""
    encoder: str | None = None
    """Where the reward's encoder is, if not under the name that the release gives."""
    seed: Annotated[Whole, seed_bits(31)] = 0
    """Fixes the adapter's initial weights and the samples."""
    resume: bool = False
    """Continue an interrupted run in `out`."""
    device: Device = "auto"
    """auto, cpu or cuda."""
    precision: Precision = "auto"
    """auto, float32 or bfloat16."""
    encoding: str | None = None
    """The encoding of a text file, such as cp1251, where the file leaves it open."""
    date_format: str | None = None
    """How a table spells its times, such as %d/%m/%Y, where the file leaves it open."""

    def _check_together(self) -> None:
        if self.samples < 2 and self.method != "best_of_n":
            raise UserError(f"method={self.method} compares a prompt's responses. Give samples=2 or more.")
        responses = self.samples * self.prompts_per_step
        check_size(responses, limits.MAX_RESPONSES, "responses in a step", "samples and prompts_per_step")
