"""The command that `inspect` prints, through a shell's splitting and the real parser."""

import csv
import json
import random
import shlex

import numpy as np
import pandas as pd
import pytest

import pdmbrl
from pdmbrl.cli.main import main
from pdmbrl.cli.settings import build_config, parse_arguments
from pdmbrl.cli.train import COMMAND
from pdmbrl.pipeline.inputs import load_dataset
from tests.tiny_runs import TINY_PRIOR, run_train

VALUES = [
    *[
        "élevé",
        "µg",
        "Low dose",
        "it's",
        'say "hi"',
        "a,b",
        "null",
        "true",
        "${seed}",
        "\\${seed}",
        "a\\",
        "[x]",
    ],
    *[
        "250.10",
        "250.1",
        "2E1",
        "20",
        "007",
        "1_000",
        "inf",
        "NA",
        "a=b",
        "{k:v}",
        "$HOME",
        "-m",
        "高",
        "a:b",
        "#",
    ],
]
NAMES = ["dose.mg", "Dose (mg)", "dose, mg", "it's", 'the "drug"', "null", "${seed}", "a=b", "é [2]", "x\\"]
FILES = ["my log.csv", "it's, (2).csv", "${seed}.csv", "null", '"quoted".csv', "é=1.csv"]


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def log(actions, rows=24):
    taken = (actions * rows)[:rows]
    return {"episode": np.arange(rows) // 3, "obs": np.linspace(0, 1, rows), "action": taken, "reward": 0.5}


def parsed(command):
    program, name, *words = shlex.split(command)
    assert (program, name) == ("pdmbrl", "train")
    return build_config(COMMAND, parse_arguments(words))


@pytest.mark.parametrize("seed", range(40))
def test_the_command_gives_train_the_files_own_spellings_and_every_key(seed):
    rng = random.Random(seed)
    (action, ward, level), path = rng.sample(NAMES, 3), rng.choice(FILES)
    values, wards = rng.sample(VALUES, 4), rng.sample(VALUES, 3)
    values[0] = "none"
    table = pd.DataFrame(log(values)).rename(columns={"action": action, "obs": level})
    table[ward], table["at"] = wards * 8, [f"0{1 + row % 3}/02/2025, 06:00" for row in range(24)]
    table.to_csv(path, index=False, encoding="utf-16", quoting=csv.QUOTE_ALL)
    given = pdmbrl.InspectConfig(
        dataset=path,
        columns={"obs": [ward, level], "action": [action], "categorical": [action], "step": "at"},
        categories={ward: wards},
        periods={level: 0.123456789},
        encoding="utf-16",
        date_format="%d/%m/%Y, %H:%M",
        history=2,
        reward_formula=f"-`{level}` * 2",
        privacy={"epsilon": 1.2345678, "delta": 1e-7, "accountant": "rdp"},
    )
    config = parsed(pdmbrl.inspect(given).command)
    for key in ("dataset", "encoding", "date_format", "history", "reward_formula"):
        assert getattr(config, key) == getattr(given, key)
    assert (config.privacy.epsilon, config.privacy.delta, config.privacy.accountant) == (
        1.2345678,
        1e-7,
        "rdp",
    )
    assert [*config.categories.values()] == [wards]
    schema = load_dataset(config).spaces.schema
    assert [(column.name, column.period) for column in schema.observations] == [
        (ward, None),
        (level, 0.123456789),
    ]
    assert sorted(schema.actions[0].values) == sorted(values)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    "actions", [["yes", "no"], [0, 1], [2.0, 10.0], [30000001, 30000002], [2**53 + 1, 2**53 + 2]]
)
def test_undeclared_actions_are_listed_as_they_are_logged(actions, suffix):
    getattr(pd.DataFrame(log(actions)), f"to_{suffix}")(path := f"log.{suffix}", index=False)
    config = parsed(pdmbrl.inspect(pdmbrl.InspectConfig(dataset=path)).command)
    assert set(load_dataset(config).spaces.schema.actions[0].values) == set(actions)


@pytest.mark.parametrize("actions", [[0], [5], [0.3], list(range(40))])
def test_constant_or_many_whole_actions_without_rewards_train_as_printed(actions, capsys):
    pd.DataFrame(log(actions, 120)).drop(columns="reward").to_parquet("log.parquet")
    assert main(["inspect", "dataset=log.parquet", "json=true"]) == 0
    words = shlex.split(json.loads(capsys.readouterr().out)["command"])[2:]
    taken = pdmbrl.load_policy(run_train("run", *words, *TINY_PRIOR, "prior.sampling_rate=1").out).predict(
        [0.5]
    )[0]
    assert min(actions) - 1e-6 <= taken.item() <= max(actions) + 1 * (len(actions) > 1) + 1e-6


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("[250.1,250.10]", ["250.1", "250.10"]),
        ("[2E1, 20, null, 'a, b', true]", ["2E1", "20", "null", "a, b", "true"]),
        ("[0.50,1e1]", ["0.5", "10.0"]),
    ],
)
def test_typed_codes_are_no_floats(typed, values):
    assert parsed(shlex.join(["pdmbrl", "train", f"categories.dx={typed}"])).categories == {"dx": values}


def test_the_command_keeps_what_only_train_takes_of_a_file(tmp_path, capsys):
    pd.DataFrame(log([0.5, 12.5, 3.25])).to_csv("log.csv", index=False)
    (tmp_path / "my run.yaml").write_text("dataset: log.csv\naction_low: 0\naction_high: 14\nseed: 3\n")
    assert main(["inspect", "config=my run.yaml", "json=true"]) == 0
    command = shlex.split(json.loads(capsys.readouterr().out)["command"])
    assert command == ["pdmbrl", "train", "config=my run.yaml", "dataset=log.csv", "privacy.epsilon=1"]
