import csv
import json
import random
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import torch

from pdmbrl.cli.config_files import read_config
from pdmbrl.cli.registry import load_command
from pdmbrl.cli.settings import build_config
from pdmbrl.common.errors import UserError
from pdmbrl.config.reward import RewardConfig, RewardPrivacy
from pdmbrl.config.text import TextConfig
from pdmbrl.data.preferences.load import load_preferences
from pdmbrl.data.preferences.pairs import TextPairs
from pdmbrl.pipeline.reward import learn_reward, read_preferences
from pdmbrl.text.encoder import TextEncoder
from pdmbrl.text.reward import load_text_reward

Rows = list[dict[str, Any]]
WriteRows = Callable[[Rows], str]
ROOT = Path(__file__).parents[2]


def read(path: str | Path, **settings: Any) -> TextPairs:
    pairs = load_preferences(RewardConfig(str(path), **settings))
    assert isinstance(pairs, TextPairs)
    return pairs


def outcomes(pairs: TextPairs) -> list[tuple[str, str, str]]:
    """Prompt, winner and loser."""
    rows = zip(pairs.prompts, pairs.responses_a, pairs.responses_b, pairs.labels, strict=True)
    return sorted((prompt, b, a) if label == 1 else (prompt, a, b) for prompt, a, b, label in rows)


def user(content: str) -> dict[str, str]:
    return {"role": "user", "content": content}


def assistant(content: str) -> dict[str, str]:
    return {"role": "assistant", "content": content}


@pytest.fixture
def config(tiny_model: str, comparisons: Rows, write_rows: WriteRows, tmp_path: Path) -> RewardConfig:
    text = TextConfig(tiny_model, precision="float32")
    return RewardConfig(write_rows(comparisons), str(tmp_path / "run"), "mle", text=text)


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Why?", "chosen": " Yes", "rejected": " No"},
        {"prompt": "Why?", "response_a": " No", "response_b": " Yes", "label": 1},
        {"prompt": "Why?", "response_a": " Yes", "response_b": " No", "label": "a"},
        {"prompt": [user("Why?")], "chosen": [assistant(" Yes")], "rejected": [assistant(" No")]},
        {"chosen": [user("Why?"), assistant(" Yes")], "rejected": [user("Why?"), assistant(" No")]},
        {
            "prompt": "Why?",
            "chosen": [user("Why?"), assistant(" Yes")],
            "rejected": [user("Why?"), assistant(" No")],
        },
        {"chosen": "Why? Yes", "rejected": "Why? No"},
        {"prompt": "Why?", "chosen": " Yes", "rejected": " No", "model_a": "x", "model_b": "y"},
    ],
)
@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_every_layout_reads_alike(row: dict[str, Any], suffix: str, tmp_path: Path) -> None:
    path = tmp_path / f"rows.{suffix}"
    if suffix == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), path)
    elif suffix == "csv":
        with path.open("w", newline="") as file:
            cells = [json.dumps(value) if isinstance(value, list) else value for value in row.values()]
            csv.writer(file, quoting=csv.QUOTE_ALL).writerows([row, cells])
    else:
        path.write_text(json.dumps(row))
    assert outcomes(read(path)) == [("Why?", " Yes", " No")]


def test_ties_users_and_own_column_names(write_rows: WriteRows) -> None:
    rows = [
        {"q": "one", "response_a": "x", "response_b": "y", "label": "tie", "who": "ann"},
        {"q": "two", "response_a": "[1, 2]", "response_b": "", "label": 0, "who": "bo"},
    ]
    pairs = read(write_rows(rows), columns={"prompt": "q", "user": "who"})
    assert dict(zip(pairs.prompts, pairs.users, strict=True)) == {"one": "ann", "two": "bo"}
    assert pairs.labels[pairs.prompts.index("one")] == 0.5
    assert ("two", "[1, 2]", "") in outcomes(pairs)


def test_only_the_labels_know_who_won(comparisons: Rows, write_rows: WriteRows) -> None:
    turned = [row | {"chosen": row["rejected"], "rejected": row["chosen"]} for row in comparisons]
    random.Random(0).shuffle(turned)
    first, second = read(write_rows(comparisons)), read(write_rows(turned))
    assert (first.prompts, first.responses_a, first.responses_b) == (
        second.prompts,
        second.responses_a,
        second.responses_b,
    )
    assert np.array_equal(first.labels, 1 - second.labels)
    assert 0.4 < first.labels.mean() < 0.6


def test_label_privacy_hides_the_order_of_chosen_and_rejected(
    config: RewardConfig, write_rows: WriteRows
) -> None:
    """At a tiny epsilon the release must be a coin toss, though the file always names the same winner."""
    rows = [{"prompt": "the film", "chosen": "good", "rejected": "bad"}]
    config, wins = replace(config, preferences=write_rows(rows), method="rr", l2=1.0), 0
    for seed in range(16):
        out = learn_reward(
            replace(config, out=f"{config.out}{seed}", privacy=RewardPrivacy(0.01, noise_seed=seed))
        ).out
        good, bad = load_text_reward(out)(["the film"] * 2, ["good", "bad"])
        wins += good > bad
    assert 3 <= wins <= 13


@pytest.mark.parametrize(
    ("settings", "unit"),
    [
        ({"method": "rr_iht", "sparsity": 8}, "user_labels"),
        ({"method": "dp_iht", "sparsity": 8}, "comparison"),
        ({"method": "user_adaptive"}, "user"),
        ({"method": "dp_sgd", "model": "mlp", "rounds": 60}, "comparison"),
    ],
)
def test_private_methods_learn_from_text(
    config: RewardConfig, comparisons: Rows, write_rows: WriteRows, settings: dict[str, Any], unit: str
) -> None:
    path = write_rows([row | {"user": index // 2} for index, row in enumerate(comparisons[:700])])
    result = learn_reward(
        replace(config, preferences=path, privacy=RewardPrivacy(8, noise_seed=0), **settings)
    )
    reward, held_out = load_text_reward(result.out), comparisons[700:]
    chosen, rejected = (
        reward([r["prompt"] for r in held_out], [r[side] for r in held_out])
        for side in ("chosen", "rejected")
    )
    assert np.greater(chosen, rejected).mean() > 0.75
    assert result.guarantee.unit == unit


def test_the_feature_map_owes_nothing_to_the_preferences(
    config: RewardConfig, comparisons: Rows, write_rows: WriteRows
) -> None:
    other = replace(config, preferences=write_rows(comparisons[:9]), out=f"{config.out}2")
    public = write_rows([{"response": row["rejected"]} for row in comparisons[:40]])
    referred = replace(other, out=f"{config.out}3", text=replace(config.text, reference=public))
    first, second, third = (learn_reward(each).model.shape.encoder for each in (config, other, referred))
    assert first == second != third


def test_release_has_no_text_and_no_local_path(reward_run: Path, tiny_model: str) -> None:
    for path in (reward_run / "release").iterdir():
        assert b"film" not in path.read_bytes()
        assert str(Path(tiny_model).parent).encode() not in path.read_bytes()
    assert list((reward_run / "sensitive/text_features").rglob("*.safetensors"))


def test_a_second_run_reuses_the_features(config: RewardConfig, monkeypatch: pytest.MonkeyPatch) -> None:
    first, sizes, batches = learn_reward(config), [], TextEncoder.batches

    def watched(encoder: TextEncoder, exchanges: list[Any], progress: bool, fixed_shapes: bool) -> Any:
        sizes.extend([len(exchanges)] * fixed_shapes)
        return batches(encoder, exchanges, progress, fixed_shapes)

    monkeypatch.setattr(TextEncoder, "batches", watched)
    second = learn_reward(replace(config, out=f"{config.out}2", text=replace(config.text, cache=config.out)))
    assert sizes == [0]
    assert torch.equal(first.model.weights, second.model.weights)


def test_the_cache_cannot_go_into_a_release(config: RewardConfig, reward_run: Path) -> None:
    for cache in (
        reward_run / "release",
        reward_run / "release/features",
        Path(config.out, "release/features"),
    ):
        with pytest.raises(UserError, match="could be published"):
            learn_reward(replace(config, text=replace(config.text, cache=str(cache))))
    assert not Path(config.out).exists()


def test_the_ledger_knows_the_data_under_any_encoder(config: RewardConfig, chat_model: str) -> None:
    other = replace(config, text=TextConfig(chat_model))
    assert read_preferences(config).sheet.fingerprint == read_preferences(other).sheet.fingerprint


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"rejected": None}, "row 2 .* is missing"),
        ({"chosen": [{"role": "user", "content": 3}]}, "row 2 .* not text"),
    ],
)
def test_a_bad_row_is_named(write_rows: WriteRows, second: dict[str, Any], message: str) -> None:
    row = {"prompt": "p", "chosen": "a", "rejected": "b"}
    with pytest.raises(UserError, match=message):
        read(write_rows([row, row | second]))


def test_half_a_layout_is_explained(write_rows: WriteRows) -> None:
    with pytest.raises(UserError, match="rejected"):
        read(write_rows([{"prompt": "p", "chosen": "a"}]))


def test_the_public_sample_reads_whole() -> None:
    if not (path := ROOT.parent / "shared/data/preferences/qa_feedback_chosen_rejected.jsonl").exists():
        pytest.skip("../shared/data is absent")
    pairs = read(path)
    assert (len(pairs.labels), len(set(pairs.prompts))) == (2616, 488)


@pytest.mark.parametrize("study", ["summarisation", "safety"])
@pytest.mark.parametrize("command", ["reward", "align"])
def test_the_configs_that_were_not_run_are_valid(study: str, command: str) -> None:
    file = read_config(ROOT / f"experiments/text/{study}_{command}.yaml")
    required = dict.fromkeys(("reward", "model", "prompts") if command == "align" else (), "given")
    assert build_config(load_command(command), file.settings | required).out.startswith(f"runs/{study}/")
    assert bool(file.grids) == (command == "reward")
