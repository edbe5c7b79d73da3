"""The benchmark's scores mean what they say, and its command resumes."""

import csv
from inspect import signature
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest

import pdmbrl
from experiments.benchmark.ablations import ABLATIONS
from experiments.benchmark.catalogue import expanded, task_named
from experiments.benchmark.command import main
from experiments.benchmark.runner import Variant
from experiments.benchmark.table import COLUMNS, markdown

# Between them, the random ones have every kind of action, reward and ending.
TABLES = ["random-4", "random-6", "random-11", "random-12", "random-18", "trial", "clinic"]
TINY = "tiny: method=bc prior.rounds=2 prior.hidden=[8] prior.sampling_rate=1 prior.batch_size=4"
OWN_TASKS = """
from experiments.benchmark.task import Task

class Fixed(Task):
    def __init__(self, dataset):
        self.dataset = dataset
    def write(self, folder, seed):
        return {"dataset": self.dataset}
    def true_return(self, policy):
        return 4.0
    def references(self):
        return 2.0, 10.0

def task_named(name):
    return {"own": Fixed("demo-50"), "lost": Fixed("no-such-log.csv")}.get(name)
"""


@pytest.fixture
def benchmark(tmp_path):
    (module := tmp_path / "own.py").write_text(OWN_TASKS)
    fixed = [str(tmp_path), "--module", str(module), "--variants", TINY]
    return lambda *arguments: main([*fixed, *arguments])


def rows_in(folder):
    return list(csv.DictReader((folder / "results.csv").read_text().splitlines()))


@pytest.mark.parametrize("name", ["random-4", "pricing", "trial"])
def test_a_log_is_decided_by_its_seed(name):
    first = task_named(name).table(1)
    task_named.cache_clear()
    pd.testing.assert_frame_equal(first, task_named(name).table(1))
    assert not first.equals(task_named(name).table(2))


@pytest.mark.parametrize("name", TABLES)
def test_the_rewards_in_a_log_add_up_to_the_return_that_scores_zero(name):
    task = task_named(name)
    logged, reference = task.references()
    returns = task.table(0).groupby("unit")[task.keys["columns"].get("outcome", "reward")].sum()
    assert returns.mean() == pytest.approx(logged, abs=5 * returns.sem())
    assert reference > logged
    assert abs(task.mean_return(task.logged(7)) - logged) < 0.05 * (reference - logged)


def test_the_best_rule_scores_one_from_the_columns_alone_and_the_best_looking_arm_below_zero():
    class Rule:
        def predict(self, seen, state=None):
            course = pd.Series(seen["schooling"]).map({"basic": 14, "trade": 5, "degree": -4})
            is_better = course - 0.2 * (seen["age"] - 40) >= np.where(seen["months_out"] > 8, 15, 2)
            return np.where(is_better, "course", "placement")[:, None], state

    class Coach:
        def predict(self, seen, state=None):
            return np.full((len(seen["age"]), 1), "coaching"), state

    task = task_named("trial")
    (logged, reference), log = task.references(), task.table(0)
    assert task.true_return(Rule()) == pytest.approx(reference)
    assert log.groupby("help").employed.mean().idxmax() == "coaching"
    coached = task.true_return(Coach())
    assert coached < logged
    assert (log.employed * (log.help == "coaching") / log.propensity).mean() == pytest.approx(
        coached, abs=0.02
    )


def test_a_control_log_is_read_whole_and_lapses_cost_return(tmp_path):
    task = task_named("cartpole")
    keys = type(task)(task.env_id, task.controller, 30, task.lapses).write(tmp_path, 0)
    returns = pdmbrl.load_trajectories(keys["dataset"]).returns()
    assert len(returns) == 30
    assert returns.mean() < 250
    assert task.log(1, 0)["rewards"].sum() == returns[0]


def test_a_trained_policy_with_mixed_actions_is_scored(benchmark, tmp_path):
    assert benchmark("--tasks", "random-4", "--epsilons", "8") == 0
    (row,) = rows_in(tmp_path)
    assert "actions=mixed" in row["description"]
    assert -20 < float(row["score"]) < 1


def test_a_second_command_runs_only_what_the_table_lacks(benchmark, tmp_path, pdmbrl_home):
    assert benchmark("--tasks", "own", "--epsilons", "8") == 0
    (first,) = rows_in(tmp_path)
    assert first["score"] == "0.250"
    assert benchmark("--tasks", "own", "--epsilons", "8.0", "inf", "--keep") == 0
    assert rows_in(tmp_path)[0] == first
    assert [row["epsilon"] for row in rows_in(tmp_path)] == ["8", "inf"]
    assert [run.name for run in (tmp_path / "runs").iterdir()] == ["own_epsiloninf_tiny_seed0"]
    assert not list(pdmbrl_home.iterdir())


def test_a_variant_of_the_policy_alone_reuses_the_default_run(benchmark, tmp_path):
    small = "model.rounds=1 prior.rounds=2 policy.choice=clone"
    variants = ["only-improved", f"private: {small}"]
    assert benchmark("--tasks", "own", "--epsilons", "8", "--keep", "--variants", *variants) == 0
    assert [row["variant"] for row in rows_in(tmp_path)] == ["private", "only-improved"]
    models = [path.read_bytes() for path in tmp_path.glob("runs/*/run/release/world_model.safetensors")]
    assert models[0] == models[1]


@pytest.mark.parametrize("name", ABLATIONS)
def test_an_ablation_has_keys_and_stand_ins_that_fit_the_method(name):
    assert Variant.parse(name).config({}).policy.choice != "auto"
    for path, stand_in in ABLATIONS[name].stand_ins.items():
        signature(stand_in).bind(*signature(resolve_name(path)).parameters)


def test_a_failed_run_stops_no_other(benchmark, tmp_path, capsys):
    assert benchmark("--tasks", "lost", "own") == 1
    assert [row["task"] for row in rows_in(tmp_path)] == ["own"]
    assert "no-such-log.csv" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--tasks", "own", "clinics"], "no task 'clinics'"),
        (["--tasks", "own", "--variants", "few: prior.round=2"], "prior.rounds"),
        (["--tasks", "own", "--variants", "few: prior.rounds=2", "few: prior.rounds=3"], "another name"),
    ],
)
def test_a_mistake_is_refused_before_any_run(benchmark, tmp_path, capsys, arguments, cause):
    assert benchmark(*arguments) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "logs").exists()


def test_the_summary_pools_numbered_tasks():
    rows = [
        dict.fromkeys(COLUMNS, "3") | {"task": task, "variant": "bc", "score": score, "chosen": "clone"}
        for task, score in zip(expanded(["random-8..10"]), ["-0.2", "0.4", "1"], strict=True)
    ]
    _, _, line = markdown(rows).splitlines()
    assert line == "| random | 3 | bc | 3 | 0.40 ± 0.35 | 1 |  |  |  | 3 | clone (3) |"
