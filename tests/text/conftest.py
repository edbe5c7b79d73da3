"""A tiny, randomly initialised language model, and preferences whose rule is known. Nothing is downloaded."""

import json
import random
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch

from pdmbrl.cli.main import main
from pdmbrl.common.folders import home

WORDS = ["good", "bad", "film", "was", "the", "plot", "slow", "long"]
Rows = list[dict[str, Any]]


def save_model(folder: Path, seed: int, chat: bool = False) -> str:
    tokenizers, transformers = pytest.importorskip("tokenizers"), pytest.importorskip("transformers")
    vocabulary = {word: index for index, word in enumerate(["<end>", "<unknown>", *WORDS])}
    splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unknown>"))
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=splitter, eos_token="<end>", unk_token="<unknown>"
    )
    if chat:
        tokenizer.chat_template = "{% for message in messages %}{{ message.content }} {% endfor %}"
    torch.manual_seed(seed)
    sizes = {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 32, "initializer_range": 0.2}
    config = transformers.GPT2Config(vocab_size=len(vocabulary), bos_token_id=0, eos_token_id=0, **sizes)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory: pytest.TempPathFactory) -> str:
    return save_model(tmp_path_factory.mktemp("models") / "tiny", seed=0)


@pytest.fixture(scope="session")
def chat_model(tmp_path_factory: pytest.TempPathFactory) -> str:
    return save_model(tmp_path_factory.mktemp("models") / "chat", seed=1, chat=True)


@pytest.fixture(scope="session")
def comparisons() -> Rows:
    """The response that says "good" more often is chosen."""
    rng, rows = random.Random(0), []
    while len(rows) < 800:
        pair = [rng.choices(WORDS, k=5) for _ in range(2)]
        rejected, chosen = sorted(pair, key=lambda words: words.count("good"))
        if chosen.count("good") > rejected.count("good"):
            prompt = rng.choice(["the film was", "the plot was"])
            rows.append({"prompt": prompt, "chosen": " ".join(chosen), "rejected": " ".join(rejected)})
    return rows


@pytest.fixture(scope="session")
def write_rows(tmp_path_factory: pytest.TempPathFactory) -> Callable[[Rows], str]:
    def write(rows: Rows) -> str:
        path = tmp_path_factory.mktemp("rows") / "rows.jsonl"
        path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        return str(path)

    return write


@pytest.fixture(scope="session")
def reward_run(
    tmp_path_factory: pytest.TempPathFactory,
    tiny_model: str,
    comparisons: Rows,
    write_rows: Callable[[Rows], str],
) -> Path:
    """A truly private reward, at an epsilon so large that no test depends on its noise."""
    out = tmp_path_factory.mktemp("runs") / "reward"
    settings = ["method=rr", "privacy.epsilon=20", f"text.encoder={tiny_model}", "text.precision=float32"]
    assert main(["reward", f"preferences={write_rows(comparisons)}", *settings, f"out={out}"]) == 0
    shutil.copytree(home() / "runs", out.with_name("records"))
    return out


@pytest.fixture(autouse=True)
def _own_reward_run(request: pytest.FixtureRequest, pdmbrl_home: Path) -> None:
    """Each test has a new home, in which the shared reward would be a stranger's."""
    if "reward_run" in request.fixturenames:
        shutil.copytree(request.getfixturevalue("reward_run").with_name("records"), pdmbrl_home / "runs")
