import shutil
import sys
from pathlib import Path
from typing import Any

import pytest
import torch

from pdmbrl.common.errors import UserError
from pdmbrl.config.text import TextConfig
from pdmbrl.text.cache import cached_states
from pdmbrl.text.encoder import TextEncoder

TEXTS = [("the film was", "good"), ("the plot", "was slow long bad slow long bad slow"), ("", "good film")]


@pytest.fixture
def encoder(tiny_model: str) -> TextEncoder:
    return TextEncoder(TextConfig(tiny_model, precision="float32"))


def test_features_are_the_mean_state_of_the_response(encoder: TextEncoder, tiny_model: str) -> None:
    import transformers

    model = transformers.AutoModel.from_pretrained(tiny_model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model)
    for (prompt, response), found in zip(TEXTS, encoder.encode(TEXTS), strict=True):
        ids = tokenizer(f"{prompt} {response}", return_tensors="pt")["input_ids"]
        states = model(ids, output_hidden_states=True).hidden_states[1][0]
        torch.testing.assert_close(found, states[len(prompt.split()) :].mean(0), atol=1e-4, rtol=1e-4)


def test_a_bert_encoder_gets_its_special_tokens_and_types(tmp_path: Path) -> None:
    transformers = pytest.importorskip("transformers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "film", "good"]
    tokenizer = transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)})
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 8}
    torch.manual_seed(0)
    model = transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **sizes)).eval()
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    expected = (
        model(**tokenizer("the film", "good good", return_tensors="pt")).last_hidden_state[0, 4:6].mean(0)
    )
    found = TextEncoder(TextConfig(str(tmp_path), layer=2, precision="float32")).encode(
        [("the film", "good good")]
    )
    torch.testing.assert_close(found[0], expected, atol=1e-4, rtol=1e-4)


def test_an_encoder_decoder_lends_its_encoder(tiny_model: str, tmp_path: Path) -> None:
    import transformers

    config = transformers.T5Config(vocab_size=10, d_model=8, d_kv=4, d_ff=8, num_layers=2, num_heads=2)
    model = transformers.T5Model(config).eval()
    model.save_pretrained(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model)
    tokenizer.save_pretrained(tmp_path)
    states = model.encoder(tokenizer("the film good", return_tensors="pt")["input_ids"]).last_hidden_state
    found = TextEncoder(TextConfig(str(tmp_path), layer=2, precision="float32")).encode(
        [("the film", "good")]
    )
    torch.testing.assert_close(found[0], states[0, 2], atol=1e-4, rtol=1e-4)


def test_long_text_keeps_the_prompts_end_and_the_responses_start(encoder: TextEncoder) -> None:
    long = ("bad " * 50 + "film " * 16, "good " * 16 + "slow " * 50)
    first, second = encoder.encode([long, ("film " * 16, "good " * 16)])
    torch.testing.assert_close(first, second)


def test_empty_text_is_finite(encoder: TextEncoder) -> None:
    assert encoder.encode([("", ""), ("the film", "")]).isfinite().all()


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_one_text_never_moves_another(tiny_model: str, precision: str) -> None:
    encoder = TextEncoder(TextConfig(tiny_model, precision=precision))
    together = cached_states(encoder, TEXTS + [("the", "bad " * n) for n in range(20)], None)
    assert all(
        torch.equal(cached_states(encoder, [text], None)[0], together[n]) for n, text in enumerate(TEXTS)
    )


def test_cache_encodes_only_what_is_new_or_damaged(
    encoder: TextEncoder, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    seen, batches = [], encoder.batches

    def watched(exchanges: list[tuple[str, str]], **options: Any) -> Any:
        seen.append(sorted(exchanges))
        return batches(exchanges, **options)

    monkeypatch.setattr(encoder, "batches", watched)
    cached_states(encoder, TEXTS[:2] * 3, tmp_path)
    (stored,) = tmp_path.rglob("*.safetensors")
    whole = cached_states(encoder, TEXTS, tmp_path)
    stored.write_bytes(stored.read_bytes()[:-4] + b"oops")
    assert torch.equal(cached_states(encoder, TEXTS, tmp_path), whole)
    assert seen == [sorted(TEXTS[:2]), TEXTS[2:], sorted(TEXTS[:2])]
    assert stored.parent.stat().st_mode & 0o077 == 0


def test_cache_keeps_encoders_apart(tiny_model: str, chat_model: str, tmp_path: Path) -> None:
    configs = (TextConfig(tiny_model), TextConfig(tiny_model, layer=2), TextConfig(chat_model))
    first, *others = (cached_states(TextEncoder(config), TEXTS, tmp_path) for config in configs)
    assert not any(torch.allclose(first, other) for other in others)


@pytest.mark.parametrize("lost", ["model.safetensors", "config.json", "tokenizer*"])
def test_an_incomplete_model_folder_is_explained(tiny_model: str, tmp_path: Path, lost: str) -> None:
    shutil.copytree(tiny_model, tmp_path / "model", ignore=shutil.ignore_patterns(lost))
    with pytest.raises(UserError, match="safetensors weights"):
        TextEncoder(TextConfig(str(tmp_path / "model")))


def test_wrong_folder_and_layer_are_explained(tiny_model: str, tmp_path: Path) -> None:
    with pytest.raises(UserError, match="no model folder"):
        TextEncoder(TextConfig(str(tmp_path / "absent")))
    with pytest.raises(UserError, match="0 to 2"):
        TextEncoder(TextConfig(tiny_model, layer=3))


def test_missing_extra_says_how_to_install_it(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(UserError, match=r"pdmbrl\[text\]"):
        TextEncoder(TextConfig(str(tmp_path)))
