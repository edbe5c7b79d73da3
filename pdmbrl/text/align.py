"""Aligning a language model to a released reward. All of it is post-processing, and costs no epsilon."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pdmbrl.common.compute import choose_compute
from pdmbrl.common.cores import shared_cores
from pdmbrl.common.destinations import PRIVACY_FILE
from pdmbrl.common.errors import UserError
from pdmbrl.config.align import AlignConfig
from pdmbrl.data.messages import Text
from pdmbrl.models.reward import REWARD_FILE
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.interrupts import deferred_interrupts
from pdmbrl.runs.journal import Journal
from pdmbrl.runs.lifecycle import Lifecycle, RunKind, publish
from pdmbrl.text.hub import public_name, text_library
from pdmbrl.text.language import LanguageModel, best_of_n, best_of_n_kl, read_prompts
from pdmbrl.text.lora import train_adapter
from pdmbrl.text.reward import load_text_reward

ALIGNMENT = RunKind("align", "align_run", paths=("reward", "prompts"), may_change=("encoder",))
# Settings that say where and how to compute, not what.
_LOCAL_KEYS = (
    "reward",
    "prompts",
    "out",
    "encoder",
    "resume",
    "device",
    "precision",
    "encoding",
    "date_format",
)
_CARRIED = (
    "This release was made from that reward, a starting model and prompts, and read no preference. So\n"
    "the statement above holds for it unchanged, provided that the model and the prompts are public."
)


@dataclass(frozen=True)
class AlignResult:
    """`privacy` is the reward's privacy.json. `summary` holds mean rewards, and the KL divergence."""

    out: Path
    product: Path
    privacy: dict[str, Any]
    statement: str
    summary: dict[str, float]


@shared_cores()
def align(config: AlignConfig) -> AlignResult:
    """Release a LoRA adapter, or each prompt's best response, under the reward's guarantee."""
    AlignConfig.require(config)
    run = Lifecycle(ALIGNMENT, config.out, config.resume)
    # A local model may move, so it is known by its name.
    named = replace(config, model=public_name(config.model))
    run.check_settings(named)
    compute = choose_compute(config.device, config.precision)
    prompts = read_prompts(config.prompts, config.encoding)
    reward = load_text_reward(config.reward, config.encoder, config.device, config.precision)
    source = RunFolder.open(config.reward)
    privacy, statement = source.read_json(PRIVACY_FILE), _carried_statement(source)
    language = LanguageModel.load(config.model, compute)
    prompts = language.usable_prompts(prompts, config.max_new_tokens)
    if config.method != "best_of_n":
        for name in ("trl", "peft", "datasets"):
            text_library(name)
    settings = _public_settings(config, source, prompts)
    # With another reward, the statement would not cover the earlier steps.
    digests = {name: settings[f"{name}_sha256"] for name in ("reward", "prompts")}
    run.check_inputs(digests)
    with run.opened() as folder:
        if folder.has("config.json"):
            raise UserError(
                f"The run in {config.out} is finished. Use its release/, or choose another `out`."
            )
        run.remember(folder, named, digests)
        if config.method == "best_of_n":
            rows = best_of_n(language, reward, prompts, config)
            product = "responses.jsonl"
            files = {product: "".join(f"{json.dumps(row)}\n" for row in rows).encode()}
            before, after = (_mean([row[key] for row in rows]) for key in ("mean_score", "score"))
            summary = {
                "reward_before": before,
                "reward_after": after,
                "kl_bound": best_of_n_kl(config.samples),
            }
        else:
            journal, product = Journal(folder, "align"), "adapter"
            with deferred_interrupts():
                adapter = train_adapter(
                    language, reward, prompts, config, compute, journal, str(folder.sensitive)
                )
            # An adapter tends to be shared on its own, and its README is what the hub shows.
            adapter["README.md"] = _readme(settings["model"], statement).encode()
            files = {f"{product}/{name}": data for name, data in adapter.items()}
            summary = _training_summary(journal)
        publish(folder, privacy, statement, {**files, "config.json": settings})
    return AlignResult(folder.path, folder.release / product, privacy, statement, summary)


def _carried_statement(source: RunFolder) -> str:
    if not source.has("statement.txt"):
        raise UserError(f"{source.release} has no statement.txt. Give the reward's whole release.")
    original = source.read_bytes("statement.txt").decode().strip()
    return f"The reward behind this release:\n\n{original}\n\n{_CARRIED}\n"


def _public_settings(config: AlignConfig, source: RunFolder, prompts: list[Text]) -> dict[str, Any]:
    return {key: value for key, value in asdict(config).items() if key not in _LOCAL_KEYS} | {
        "model": public_name(config.model),
        "reward_sha256": hashlib.sha256(source.read_bytes(REWARD_FILE)).hexdigest(),
        "prompts_sha256": hashlib.sha256(json.dumps(prompts).encode()).hexdigest(),
    }


def _readme(model: str, statement: str) -> str:
    """The name and the statement may be a stranger's, so both stand in a fence that neither can close."""
    text = f"Starting model: {model}\n\n{statement}"
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"# LoRA adapter\n\n{fence}text\n{text}{fence}\n"


def _training_summary(journal: Journal) -> dict[str, float]:
    """Means over the first and the last tenth of the steps."""
    history = {tag: [value for _, value in points] for tag, points in journal.history().items()}
    rewards, kl = history["align/reward"], history.get("align/kl_per_token")
    tenth = max(1, len(rewards) // 10)
    summary = {"reward_before": _mean(rewards[:tenth]), "reward_after": _mean(rewards[-tenth:])}
    return summary | ({"kl_per_token": _mean(kl[-tenth:])} if kl else {})


def _mean(values: list[float]) -> float:
    return sum(values) / len(values)
