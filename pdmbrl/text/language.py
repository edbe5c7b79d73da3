"""A causal language model and its public prompts: loading, checking, sampling and best-of-n."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from pdmbrl.common.compute import Compute
from pdmbrl.common.console import track
from pdmbrl.common.errors import UserError
from pdmbrl.config.align import AlignConfig
from pdmbrl.data.messages import Text, plain_text
from pdmbrl.data.preferences.exchanges import read_exchanges
from pdmbrl.data.roles import normalise
from pdmbrl.text.hub import load_pretrained
from pdmbrl.text.reward import TextReward

_PREFERENCE_COLUMNS = {"chosen", "rejected", "response_a", "response_b"}


def read_prompts(path: str, encoding: str | None = None) -> list[Text]:
    exchanges = read_exchanges(path, encoding)
    if _PREFERENCE_COLUMNS.intersection(map(normalise, {name for row in exchanges.rows for name in row})):
        raise UserError(
            f"{path} is a preference file. The aligned model learns from its prompts with no noise, so they "
            "must be public. Give other prompts or, if these are public, copy them to a file of their own."
        )
    return exchanges.texts("prompt")


@dataclass(frozen=True)
class LanguageModel:
    model: Any
    tokenizer: Any

    @classmethod
    def load(cls, name: str, compute: Compute) -> "LanguageModel":
        model, tokenizer = load_pretrained("AutoModelForCausalLM", name, compute.dtype)
        tokenizer.padding_side = "left"
        # Given a slice of the states, a frozen output layer copies its whole matrix for each prompt.
        model.get_output_embeddings().register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
        return cls(model.to(compute.device), tokenizer)

    def usable_prompts(self, prompts: Sequence[Text], new_tokens: int) -> list[Text]:
        """All as messages if the model has a chat template, else all as strings; none empty or too long."""
        usable: list[Text] = [plain_text(prompt) for prompt in prompts]
        if self.tokenizer.chat_template:
            usable = [[{"role": "user", "content": p}] if isinstance(p, str) else p for p in prompts]
        context = getattr(self.model.config, "max_position_embeddings", None) or math.inf
        for number, prompt in enumerate(usable, 1):
            if not plain_text(prompt).strip():
                raise UserError(f"Prompt {number} is empty. Remove it.")
            if (length := len(self._token_ids(prompt))) + new_tokens > context:
                raise UserError(
                    f"Prompt {number} has {length} tokens, and with max_new_tokens={new_tokens} it passes "
                    f"the model's limit of {context}. Shorten it, or lower max_new_tokens."
                )
        return usable

    @torch.no_grad()
    def sample(self, prompts: Sequence[Text], config: AlignConfig) -> list[list[str]]:
        """`config.samples` responses to each prompt."""
        ids = [self._token_ids(prompt) for prompt in prompts]
        batch = self.tokenizer.pad({"input_ids": ids}, return_tensors="pt").to(self.model.device)
        written = self.model.generate(
            **batch,
            do_sample=True,
            temperature=config.temperature,
            top_k=config.top_k,
            top_p=1.0,
            max_new_tokens=config.max_new_tokens,
            num_return_sequences=config.samples,
            pad_token_id=self.tokenizer.pad_token_id,
        )
        texts = self.tokenizer.batch_decode(
            written[:, batch["input_ids"].shape[1] :], skip_special_tokens=True
        )
        return [texts[start : start + config.samples] for start in range(0, len(texts), config.samples)]

    def _token_ids(self, prompt: Text) -> list[int]:
        if isinstance(prompt, str):
            return list(self.tokenizer(prompt)["input_ids"])
        chat = self.tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_dict=True)
        return list(chat["input_ids"])


def best_of_n(
    language: LanguageModel, reward: TextReward, prompts: Sequence[Text], config: AlignConfig
) -> list[dict[str, Any]]:
    """For each prompt: its best `response`, that one's `score`, and the `mean_score` of its samples."""
    torch.manual_seed(config.seed)
    rows = []
    for start in track(range(0, len(prompts), config.prompts_per_step), "Best of n"):
        batch = prompts[start : start + config.prompts_per_step]
        samples = language.sample(batch, config)
        repeated = [prompt for prompt in batch for _ in range(config.samples)]
        scores = torch.tensor(reward(repeated, [text for group in samples for text in group]))
        for prompt, texts, own in zip(batch, samples, scores.view(len(batch), -1), strict=True):
            best = {"response": texts[int(own.argmax())], "score": float(own.max())}
            rows.append({"prompt": prompt, **best, "mean_score": float(own.mean())})
    return rows


def best_of_n_kl(n: int) -> float:
    """The usual upper bound, in nats, on the KL divergence of best-of-n from the model that it samples."""
    return math.log(n) - (n - 1) / n
