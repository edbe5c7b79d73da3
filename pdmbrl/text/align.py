"""Aligning a language model to a released reward. All of it is post-processing, and costs no epsilon."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pdmbrl.common.compute import choose_compute
from pdmbrl.common.errors import UserError
from pdmbrl.config.align import AlignConfig
from pdmbrl.data.messages import Text
from pdmbrl.models.reward import REWARD_FILE
from pdmbrl.runs.files import read_json, write_json
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.interrupts import deferred_interrupts
from pdmbrl.runs.journal import Journal
from pdmbrl.text.hub import public_name, text_library
from pdmbrl.text.language import LanguageModel, best_of_n, best_of_n_kl, read_prompts
from pdmbrl.text.lora import train_adapter
from pdmbrl.text.reward import load_text_reward

SETTINGS_FILE = "align_settings.json"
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


def align(config: AlignConfig) -> AlignResult:
    """Release a LoRA adapter, or each prompt's best response, under the reward's guarantee."""
    if not config.resume:
        RunFolder.refuse_if_used(config.out)
    compute = choose_compute(config.device, config.precision)
    prompts = read_prompts(config.prompts)
    reward = load_text_reward(config.reward, config.encoder, config.device, config.precision)
    source = RunFolder.open(config.reward)
    privacy, statement = source.read_json("privacy.json"), _carried_statement(source)
    language = LanguageModel.load(config.model, compute)
    prompts = language.usable_prompts(prompts, config.max_new_tokens)
    if config.method != "best_of_n":
        for name in ("trl", "peft", "datasets"):
            text_library(name)
    settings = _public_settings(config, source, prompts)
    resuming = config.resume and RunFolder.is_used(config.out)
    folder = RunFolder.open(config.out) if resuming else RunFolder.create(config.out)
    with folder.lock():
        _record_settings(folder, config, settings, resuming)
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
            adapter["README.md"] = f"# LoRA adapter for {settings['model']}\n\n```\n{statement}```\n".encode()
            files = {f"{product}/{name}": data for name, data in adapter.items()}
            summary = _training_summary(journal)
        folder.publish_json("privacy.json", privacy)
        folder.publish_text("statement.txt", statement)
        for name, data in files.items():
            folder.publish_bytes(name, data)
        folder.publish_json("config.json", settings)
    return AlignResult(folder.path, folder.release / product, privacy, statement, summary)


def _carried_statement(source: RunFolder) -> str:
    if not source.has("statement.txt"):
        raise UserError(f"{source.release} has no statement.txt. Give the reward's whole release.")
    original = (source.release / "statement.txt").read_text(encoding="utf-8").strip()
    return f"The reward behind this release:\n\n{original}\n\n{_CARRIED}\n"


def _public_settings(config: AlignConfig, source: RunFolder, prompts: list[Text]) -> dict[str, Any]:
    return {key: value for key, value in asdict(config).items() if key not in _LOCAL_KEYS} | {
        "model": public_name(config.model),
        "reward_sha256": hashlib.sha256((source.release / REWARD_FILE).read_bytes()).hexdigest(),
        "prompts_sha256": hashlib.sha256(json.dumps(prompts).encode()).hexdigest(),
    }


def _record_settings(
    folder: RunFolder, config: AlignConfig, settings: dict[str, Any], resuming: bool
) -> None:
    """A resumed run must go on with the same reward, or the statement would not cover its earlier steps."""
    path = folder.sensitive / SETTINGS_FILE
    if not resuming:
        write_json(path, settings)
        return
    if not path.is_file():
        raise UserError(f"{config.out} is not a run of `pdmbrl align`. Choose another `out`.")
    if folder.has("config.json"):
        raise UserError(f"The run in {config.out} is finished. Use its release/, or choose another `out`.")
    if changed := [
        key.removesuffix("_sha256") for key, was in read_json(path).items() if settings[key] != was
    ]:
        raise UserError(
            f"The run in {config.out} began with a different `{changed[0]}`. Repeat its command with "
            "resume=true added, or choose another `out`."
        )


def _training_summary(journal: Journal) -> dict[str, float]:
    """Means over the first and the last tenth of the steps."""
    history = {tag: [value for _, value in points] for tag, points in journal.history().items()}
    rewards, kl = history["align/reward"], history.get("align/kl_per_token")
    tenth = max(1, len(rewards) // 10)
    summary = {"reward_before": _mean(rewards[:tenth]), "reward_after": _mean(rewards[-tenth:])}
    return summary | ({"kl_per_token": _mean(kl[-tenth:])} if kl else {})


def _mean(values: list[float]) -> float:
    return sum(values) / len(values)
