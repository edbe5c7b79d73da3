import json
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest
import torch
from safetensors.torch import load_file

from pdmbrl.cli.main import main
from pdmbrl.common.errors import UserError
from pdmbrl.config.align import AlignConfig
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.journal import Journal
from pdmbrl.text.align import align
from pdmbrl.text.lora import ScaledReward

WriteRows = Callable[[list[dict[str, Any]]], str]


@pytest.fixture
def config(reward_run: Path, tiny_model: str, tmp_path: Path) -> AlignConfig:
    pytest.importorskip("trl")
    (tmp_path / "prompts.txt").write_text("the film was\nthe plot was\n")
    paths = (str(reward_run), tiny_model, str(tmp_path / "prompts.txt"), str(tmp_path / "out"))
    return AlignConfig(*paths, steps=3, samples=8, max_new_tokens=5, learning_rate=0.02, precision="float32")


def chance_of_good(base: str, adapter: Path | None = None) -> float:
    """Of the next word, as a user of PEFT would load the release."""
    import peft
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    if adapter is not None:
        model = peft.PeftModel.from_pretrained(model, adapter)
    with torch.no_grad():
        logits = model(**tokenizer("the film was", return_tensors="pt")).logits
    return float(logits[0, -1].softmax(0)[tokenizer.convert_tokens_to_ids("good")])


@pytest.mark.parametrize("method", ["rloo", "grpo"])
def test_training_teaches_the_preferred_word(config: AlignConfig, method: str) -> None:
    result = align(replace(config, method=method, steps=20))
    assert chance_of_good(config.model, result.product) > 2 * chance_of_good(config.model)
    assert result.summary["reward_after"] > result.summary["reward_before"]


def test_kl_weight_holds_the_model_back(config: AlignConfig) -> None:
    loose, tight = (
        align(replace(config, steps=15, learning_rate=0.005, kl_weight=weight, out=f"{config.out}{weight}"))
        for weight in (0.01, 5.0)
    )
    assert tight.summary["kl_per_token"] < loose.summary["kl_per_token"] / 2


def test_release_carries_the_statement_and_nothing_local(config: AlignConfig, reward_run: Path) -> None:
    release = align(config).out / "release"
    assert (release / "privacy.json").read_bytes() == (reward_run / "release/privacy.json").read_bytes()
    original = (reward_run / "release/statement.txt").read_text().strip()
    assert original in (release / "statement.txt").read_text()
    assert original in (release / "adapter/README.md").read_text()
    for path in filter(Path.is_file, release.rglob("*")):
        assert path.suffix in (".json", ".txt", ".md", ".safetensors")
        assert str(Path(config.out).parent.parent).encode() not in path.read_bytes()


def test_best_of_n_from_the_command_line(
    config: AlignConfig, write_rows: WriteRows, capsys: pytest.CaptureFixture[str]
) -> None:
    prompts = write_rows([{"prompt": "the film was"}] * 30)
    shared = ["align", f"reward={config.reward}", f"model={config.model}", f"prompts={prompts}", "json=true"]
    counts = []
    for n in (1, 16):
        assert (
            main([*shared, "method=best_of_n", "max_new_tokens=5", f"samples={n}", f"out={config.out}{n}"])
            == 0
        )
        answer = json.loads(capsys.readouterr().out)
        assert (answer["private"], answer["epsilon"]) == (True, 20)
        rows = [json.loads(line) for line in Path(answer["product"]).read_text().splitlines()]
        counts.append(sum(row["response"].count("good") for row in rows))
    assert counts[1] > counts[0] + 15


@pytest.mark.parametrize("method", ["rloo", "best_of_n"])
def test_chat_prompts_mix_with_strings(
    config: AlignConfig, chat_model: str, write_rows: WriteRows, method: str
) -> None:
    prompts = write_rows([{"prompt": [{"role": "user", "content": "the film"}]}, {"prompt": "the plot"}])
    for model in (chat_model, config.model):
        out = f"{config.out}-{Path(model).name}"
        assert align(replace(config, model=model, prompts=prompts, method=method, out=out)).product.exists()


def test_resume_goes_on_from_the_checkpoint(config: AlignConfig, monkeypatch: pytest.MonkeyPatch) -> None:
    config, save = replace(config, steps=6), Journal.save

    def save_then_stop(journal: Journal, step: int, *rest: Any) -> None:
        save(journal, step, *rest)
        if step == 5:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "due", lambda _: True)
        patch.setattr(Journal, "save", save_then_stop)
        with pytest.raises(KeyboardInterrupt):
            align(config)
    folder = RunFolder.open(config.out)
    assert not list(folder.release.iterdir())
    with pytest.raises(UserError, match="different `kl_weight`"):
        align(replace(config, resume=True, kl_weight=1.0))
    result = align(replace(config, resume=True))
    step, state, _ = Journal(folder, "align").restore()
    assert step == 6
    assert {int(value) for name, value in state.items() if name.endswith("/step")} == {6}
    # These start at zero, and one step of Adam moves a weight by about the learning rate at most.
    weights = load_file(result.product / "adapter_model.safetensors")
    assert max(w.abs().max() for name, w in weights.items() if "lora_B" in name) > 3 * config.learning_rate
    with pytest.raises(UserError, match="finished"):
        align(replace(config, resume=True))
    with pytest.raises(UserError, match="never overwritten"):
        align(config)


def test_a_published_release_is_enough(config: AlignConfig, reward_run: Path, tmp_path: Path) -> None:
    shutil.copytree(reward_run / "release", tmp_path / "published")
    config = replace(config, reward=str(tmp_path / "published"), method="best_of_n")
    assert align(replace(config, encoder=config.model)).product.is_file()


def test_scaling_removes_the_size_of_the_reward() -> None:
    scores = [1.0, 3.0, 11.0, 13.0]
    small, large = (ScaledReward(lambda *_, k=k: [k * s for s in scores], samples=2) for k in (0.01, 100))
    assert small([], []) == pytest.approx([score / 2**0.5 for score in scores])
    assert large([], []) == pytest.approx(small([], []))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"prompt": "the film", "chosen": "good", "rejected": "bad"}], "must be public"),
        ([{"prompt": "the film"}, {"question": "the plot"}], "row 2 .* is missing"),
        ([{"prompt": " "}], "Prompt 1 is empty"),
        ([{"prompt": "film " * 30}], "30 tokens"),
        ([], "is empty"),
    ],
)
def test_bad_prompts_leave_nothing_behind(
    config: AlignConfig, write_rows: WriteRows, rows: list[dict[str, Any]], message: str
) -> None:
    with pytest.raises(UserError, match=message):
        align(replace(config, prompts=write_rows(rows)))
    assert not Path(config.out).exists()


@pytest.mark.parametrize(
    "setting", [{"method": "ppo"}, {"samples": 1}, {"kl_weight": -1}, {"temperature": 0}]
)
def test_bad_settings_are_named(setting: dict[str, Any]) -> None:
    with pytest.raises(UserError, match=next(iter(setting))):
        AlignConfig("reward", "model", "prompts", **setting)


def test_several_gpus_neither_wrap_the_model_nor_multiply_the_batch(config, monkeypatch) -> None:
    import transformers

    setup, sizes, score = transformers.TrainingArguments.__post_init__, [], ScaledReward.__call__

    def find_four_gpus(arguments) -> None:
        setup(arguments)
        assert arguments.device.type == "cpu"
        arguments._n_gpu = 4

    def counted(self, prompts, completions, **_):
        sizes.append(len(prompts))
        return score(self, prompts, completions)

    monkeypatch.setattr(transformers.TrainingArguments, "__post_init__", find_four_gpus)
    monkeypatch.setattr(torch.nn.DataParallel, "__init__", lambda *_, **__: pytest.fail("wrapped"))
    monkeypatch.setattr(ScaledReward, "__call__", counted)
    align(replace(config, device="cpu"))
    assert sizes == [config.prompts_per_step * config.samples] * config.steps


def test_a_strangers_name_and_statement_stay_text_in_the_readme(config, reward_run, tmp_path) -> None:
    from markdown_it import MarkdownIt

    model = shutil.copytree(config.model, tmp_path / "<img src=x> [a](b)")
    reward = shutil.copytree(reward_run, tmp_path / "reward")
    RunFolder.open(reward).publish_text("statement.txt", "```\n<script>1</script>\n`````\n# Title")
    readme = align(replace(config, model=str(model), reward=str(reward), steps=1)).product / "README.md"
    tokens = MarkdownIt().parse(readme.read_text())
    assert [token.type for token in tokens] == ["heading_open", "inline", "heading_close", "fence"]
    assert tokens[1].content == "LoRA adapter"
    assert model.name in tokens[3].content
    assert "<script>" in tokens[3].content
