import json
import math
from dataclasses import dataclass, field, replace

import pytest

from pdmbrl import UserError, saved_config
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.lifecycle import Lifecycle, RunKind
from tests.tiny_runs import train_tiny

KIND = RunKind("toy", "toy_run", paths=("source",))
DIGESTS = {"data": "1", "env": "2"}


@dataclass(frozen=True)
class Group:
    limit: float = math.inf
    sizes: tuple[int, ...] = (1, 2)


@dataclass(frozen=True)
class Early:
    source: str | None = None
    rate: float = 0.5


@dataclass(frozen=True)
class Later(Early):
    group: Group = field(default_factory=Group)
    encoding: str | None = None


def resumed(out, config):
    run = Lifecycle(KIND, out, resume=False)
    with run.opened() as folder:
        run.remember(folder, config, DIGESTS)
    return Lifecycle(KIND, out, resume=True)


@pytest.mark.parametrize("began", [Early(), Later()])
def test_keys_that_a_run_did_not_save_count_as_their_defaults(tmp_path, began):
    run = resumed(tmp_path, began)
    run.check_settings(Later(source="moved.csv", encoding="cp1251"))
    with pytest.raises(UserError, match=r"began with group\.limit=inf"):
        run.check_settings(Later(group=Group(limit=3)))


@pytest.mark.parametrize(
    ("digests", "message"),
    [
        ({"data": "1"}, "began with `env`, which is missing"),
        (DIGESTS | {"learner": "3"}, "began without `learner`"),
        (DIGESTS | {"env": "9"}, "env has changed"),
    ],
)
def test_an_input_that_is_missing_added_or_different_is_named(tmp_path, digests, message):
    run = resumed(tmp_path, Early())
    run.check_inputs({"env": "2"}, unneeded=["data"])
    with pytest.raises(UserError, match=message):
        run.check_inputs(digests)


def test_a_run_of_another_kind_is_not_resumed(tmp_path):
    resumed(tmp_path, Early())
    with pytest.raises(UserError, match="not a `other` run"):
        Lifecycle(replace(KIND, command="other", checkpoint="other_run"), tmp_path, resume=True)


def test_an_alignment_with_its_settings_in_json_is_resumed(tmp_path):
    stored = {"rate": 0.25, "reward_sha256": "a", "prompts_sha256": "b"}
    (RunFolder.create(tmp_path).sensitive / "align_settings.json").write_text(json.dumps(stored))
    run = Lifecycle(RunKind("align", "align_run"), tmp_path, resume=True)
    run.check_settings(Later(rate=0.25))
    run.check_inputs({"reward": "a", "prompts": "b"})
    with pytest.raises(UserError, match=r"rate=0\.25"):
        run.check_settings(Later())


def test_saved_infinities_come_back_as_numbers(tmp_path):
    train_tiny(tmp_path, "stage=model", "policy.ceiling=inf")
    folder = RunFolder.open(tmp_path)
    start = folder.load_checkpoint("run")[1]
    assert saved_config(tmp_path).policy.ceiling == math.inf
    start["config"]["policy"]["ceiling"] = "inf"
    folder.save_checkpoint("run", {}, start)
    assert saved_config(tmp_path).policy.ceiling == math.inf
