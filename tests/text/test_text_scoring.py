import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from pdmbrl.cli.main import main
from pdmbrl.common.errors import UserError
from pdmbrl.data.preferences.exchanges import read_exchanges
from pdmbrl.text.reward import load_text_reward


def test_the_reward_ranks_new_text(reward_run: Path) -> None:
    responses = ["bad slow plot long film", "bad good plot good film", "good good good good good"]
    scores = load_text_reward(reward_run)(["the film was"] * 3, responses)
    assert scores[0] < scores[1] < scores[2]


def test_it_takes_trls_arguments_and_chat_messages(reward_run: Path) -> None:
    reward = load_text_reward(reward_run)
    chat = reward(
        prompts=[[{"role": "user", "content": "the film"}]],
        completions=[[{"role": "assistant", "content": [{"type": "text", "text": "was good"}]}]],
        completion_ids=[[1, 2]],
        trainer_state=None,
    )
    assert chat == reward(["the film"], ["was good"])
    with pytest.raises(UserError, match="two lists"):
        reward("the film", "was good")


def test_the_command_agrees_with_python(
    reward_run: Path,
    write_rows: Callable[[list[dict[str, Any]]], str],
    tmp_path: Path,
    capsys: pytest.CaptureFixture[str],
) -> None:
    expected = load_text_reward(reward_run)(["the film", ""], ["good", "bad"])
    texts = write_rows([{"prompt": "the film", "response": "good", "id": 7}, {"completion": "bad"}])
    command = ["score", f"reward={reward_run}", f"texts={texts}", f"out={tmp_path}/scored.jsonl"]
    assert main(command) == 0
    scored = read_exchanges(tmp_path / "scored.jsonl").rows
    assert [row["score"] for row in scored] == expected
    assert scored[0]["id"] == 7
    assert main(command) == 2
    assert "never overwritten" in capsys.readouterr().err
    assert main(["score", f"reward={reward_run}", "prompt=the film", "response=good", "json=true"]) == 0
    assert json.loads(capsys.readouterr().out)["scores"] == pytest.approx(expected[:1], abs=0.05)


def test_a_published_reward_needs_the_very_same_encoder(
    reward_run: Path, tiny_model: str, chat_model: str, tmp_path: Path
) -> None:
    release = shutil.copytree(reward_run / "release", tmp_path / "release")
    with pytest.raises(UserError, match="folder named tiny"):
        load_text_reward(release)
    with pytest.raises(UserError, match="does not have the weights"):
        load_text_reward(release, encoder=chat_model)
    assert load_text_reward(release, tiny_model)([""], ["good"]) == load_text_reward(reward_run)(
        [""], ["good"]
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "one\u2028line\n\ntwo\n"),
        ("a.csv", "\ufeffprompt\none\u2028line\ntwo\n"),
        ("a.json", '["one\u2028line", {"prompt": "two"}]'),
        ("a.jsonl", '{"prompt": "one\u2028line"}\n"two"\n'),
    ],
)
def test_every_format_gives_the_same_rows(tmp_path: Path, name: str, content: str) -> None:
    (tmp_path / name).write_text(content, encoding="utf-8")
    assert read_exchanges(tmp_path / name).rows == [{"prompt": "one\u2028line"}, {"prompt": "two"}]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [("a.jsonl", b"{}\n{", "line 2"), ("a.txt", b"th\xe9\n", "encoding="), ("a.doc", b"", "empty")],
)
def test_a_bad_file_is_explained(tmp_path: Path, name: str, content: bytes, message: str) -> None:
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_exchanges(tmp_path / name)
