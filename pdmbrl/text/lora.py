"""KL-regularised policy optimisation of a LoRA adapter, by TRL's RLOO or GRPO trainer."""

import json
import statistics
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch

from pdmbrl.common.compute import Compute
from pdmbrl.common.console import track
from pdmbrl.config.align import AlignConfig
from pdmbrl.data.messages import Text
from pdmbrl.runs.journal import Journal
from pdmbrl.runs.tensors import Tensors
from pdmbrl.text.hub import public_name, text_library
from pdmbrl.text.language import LanguageModel

RewardFunction = Callable[[Sequence[Text], Sequence[Text]], list[float]]
_ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")


@dataclass
class ScaledReward:
    """The reward over its deviation among one prompt's samples, measured on the starting model.

    Noise and shrinkage leave a private reward with an arbitrary scale, against which a KL weight would mean
    nothing. The measurement uses public prompts only.
    """

    reward: RewardFunction
    samples: int
    deviation: float = 0.0
    last_mean: float = 0.0

    def __call__(self, prompts: Sequence[Text], completions: Sequence[Text], **_: Any) -> list[float]:
        scores = self.reward(prompts, completions)
        self.last_mean = statistics.fmean(scores)
        if not self.deviation:
            self.deviation = float(torch.tensor(scores).view(-1, self.samples).var(1).mean().sqrt())
        return [score / (self.deviation or 1.0) for score in scores]


def train_adapter(
    language: LanguageModel,
    reward: RewardFunction,
    prompts: Sequence[Text],
    config: AlignConfig,
    compute: Compute,
    journal: Journal,
    scratch: str,
) -> dict[str, bytes]:
    """Train, or go on from the journal's checkpoint. Returns the adapter's files, as PEFT reads them."""
    peft, trl, transformers = (text_library(name) for name in ("peft", "trl", "transformers"))
    done, saved, meta = journal.restore() or (0, {}, {})
    scaled = ScaledReward(reward, config.samples, meta.get("deviation", 0.0))
    # The trainer drops a batch that it cannot fill.
    rows = [{"prompt": prompt} for prompt in prompts] * -(-config.prompts_per_step // len(prompts))
    transposed = any(type(layer).__name__ == "Conv1D" for layer in language.model.modules())
    trainer = getattr(trl, f"{config.method.upper()}Trainer")(
        model=language.model,
        processing_class=language.tokenizer,
        reward_funcs=scaled,
        train_dataset=text_library("datasets").Dataset.from_list(rows),
        args=_trainer_arguments(config, compute, done, scratch),
        peft_config=peft.LoraConfig(
            task_type="CAUSAL_LM",
            r=config.lora_rank,
            lora_alpha=2 * config.lora_rank,
            target_modules="all-linear",
            fan_in_fan_out=transposed,
        ),
    )
    trainer.remove_callback(transformers.PrinterCallback)
    weights = {name: weight for name, weight in trainer.model.named_parameters() if weight.requires_grad}
    with torch.no_grad():
        for name in weights if saved else ():
            weights[name].copy_(saved[name])
    if done < config.steps:
        with closing(_steps(done + 1, config.steps)) as progress:
            trainer.add_callback(_journal_keeper(journal, weights, saved, scaled, progress, config.steps))
            trainer.train()
    return _adapter_files(trainer.model, public_name(config.model))


def _steps(first: int, last: int) -> Generator[int, None, None]:
    yield from track(range(first, last + 1), "Aligning")


def _trainer_arguments(config: AlignConfig, compute: Compute, done: int, scratch: str) -> Any:
    renamed = hasattr(text_library("transformers").TrainingArguments, "activation_checkpointing")  # In 5.23.
    checkpointing = "activation_checkpointing" if renamed else "gradient_checkpointing"
    arguments = getattr(text_library("trl"), f"{config.method.upper()}Config")(
        output_dir=scratch,
        max_steps=max(config.steps - done, 1),
        seed=config.seed + done,
        per_device_train_batch_size=config.prompts_per_step * config.samples,
        num_generations=config.samples,
        max_completion_length=config.max_new_tokens,
        temperature=config.temperature,
        top_k=config.top_k,
        beta=config.kl_weight,
        learning_rate=config.learning_rate,
        lr_scheduler_type="constant",
        use_cpu=compute.device.type == "cpu",
        bf16=compute.dtype == torch.bfloat16,
        disable_dropout=True,
        pad_to_multiple_of=None,
        dataloader_pin_memory=False,
        save_strategy="no",  # The trainer's own checkpoints are pickles.
        logging_steps=1,
        disable_tqdm=True,
        report_to="none",
        **{checkpointing: compute.device.type != "cpu"},
    )
    # On several GPUs the trainer would wrap the model in DataParallel, which cannot generate, and multiply
    # the batch. No argument prevents that. It sets this field itself for a model that it must not wrap.
    arguments._n_gpu = min(arguments.n_gpu, 1)
    return arguments


def _journal_keeper(
    journal: Journal, weights: Tensors, saved: Tensors, reward: ScaledReward, steps: Iterator[int], last: int
) -> Any:
    """A trainer callback that restores Adam's state, then logs and checkpoints in the run's own format."""

    class JournalKeeper(text_library("transformers").TrainerCallback):  # type: ignore[misc]
        def on_train_begin(self, *_: Any, optimizer: Any, **__: Any) -> None:
            self.step = next(steps)
            for name, weight in weights.items():
                if f"{name}/step" in saved:
                    state = {key: saved[f"{name}/{key}"].to(weight.device) for key in _ADAM_STATE}
                    optimizer.state[weight] = state

        def on_log(self, *_: Any, optimizer: Any, logs: dict[str, float], **__: Any) -> None:
            if "reward" not in logs:
                return
            values = {"align/reward": reward.last_mean}
            journal.log(self.step, values | ({"align/kl_per_token": logs["kl"]} if "kl" in logs else {}))
            if self.step == last or journal.due():
                state = {f"{n}/{k}": v for n, w in weights.items() for k, v in optimizer.state[w].items()}
                journal.save(self.step, weights | state, {"deviation": reward.deviation})
            self.step = next(steps, last)

    return JournalKeeper()


def _adapter_files(model: Any, base_name: str) -> dict[str, bytes]:
    state = text_library("peft").get_peft_model_state_dict(model, save_embedding_layers=False)
    settings = model.peft_config["default"].to_dict()
    settings |= {"base_model_name_or_path": base_name, "inference_mode": True}
    return {
        "adapter_model.safetensors": safetensors.torch.save(
            {k: v.cpu().contiguous() for k, v in state.items()}
        ),
        "adapter_config.json": json.dumps(settings, indent=2, default=sorted).encode(),
    }
