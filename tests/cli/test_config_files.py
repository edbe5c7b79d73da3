"""YAML as users save it gives a result or one message, and nothing that expands is written out."""

import sys
from pathlib import Path

import pytest
import submitit  # noqa: F401  Its import resets logging, which inside a test would close the captured stderr.

from pdmbrl.cli.main import main

PLAIN = "# café\nsampling_rate: 1\nrounds: 4\nnoise_multiplier: 4\n"
KEYS = ("budget", "sampling_rate=1", "noise_multiplier=4")


def ladder(first, step, rungs=30):
    """`rungs` entries, each made by `step` from the one before."""
    return first + "".join(step.replace("@", str(n)).replace("%", str(n - 1)) for n in range(1, rungs))


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        ("\ufeff" + PLAIN).encode("utf-16-be"),
        f"---\n{PLAIN}...\n".replace("\n", "\r\n").encode(),
        b"sampling_rate: 1\nrounds: &four 4\nnoise_multiplier: *four\n",
        b"<<: {sampling_rate: 1, rounds: 4}\nnoise_multiplier: ${rounds}\n",
    ],
)
def test_files_that_say_the_same(cli, content):
    Path("settings.yaml").write_bytes(content)
    assert cli("budget", "config=settings.yaml") == cli(*KEYS, "rounds=4")


BAD_FILES = {
    "not tabs": "privacy:\n\tepsilon: 3\n",
    "duplicate key rounds, in line 2": "rounds: 1\nrounds: 2\n",
    "holds a list": "- rounds: 1\n",
    "another document": "rounds: 1\n---\nrounds: 2\n",
    "undefined alias": "rounds: *none\n",
    "Unknown key": "rounds=3\n",
    "Cannot compose": "3\n",
    "constructor": "rounds: !!python/object/apply:os.getpid []\n",
    "HydraConf": "hydra: 3\n",
    "Check its quotes": "sweep:\n  - rounds='1\n",
    "aliases written out": ladder("a0: &a0 [x,x]\n", "a@: &a@ [*a%,*a%,*a%,*a%,*a%,*a%,*a%,*a%]\n", 12),
    "values. Give fewer": ladder("a0: &a0 {x: 1}\n", "a@: &a@ {<<: [*a%,*a%,*a%,*a%,*a%,*a%]}\n", 9),
    "holds itself": "rounds: &a [*a]\n",
    "is nested past": "rounds: " + "[" * 100_000,
    "levels. Flatten": ladder("a0: &a0 []\n", "a@: &a@ [*a%]\n"),
    "A reference in": "rounds: " + "${" * 5000 + "a" + "}" * 5000,
    "refers to itself": "rounds: ${delta}\ndelta: ${rounds}\n",
    "grow past": ladder("a0: xx\n", "a@: ${a%}${a%}${a%}\n", 19) + "hydra: {searchpath: ['${a18}']}\n",
    "includes itself": "defaults: [bad, _self_]\n",
    "sets `hydra.searchpath`": "hydra: {searchpath: ['pkg://json']}\n",
    "`hydra.callbacks` would run": "hydra: {callbacks: {a: {_target_: collections.Counter}}}\n",
    "too large for a file": "#" * 2_000_000,
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_names_its_fault(cli_error, message):
    Path("bad.yaml").write_text(BAD_FILES[message])
    assert message in cli_error("budget", "config=bad.yaml")


def test_defaults_take_groups_and_other_folders(cli, cli_error):
    Path("study/size").mkdir(parents=True)
    Path("base.yaml").write_text("sampling_rate: 1\nnoise_multiplier: 4\n")
    Path("study/size/small.yaml").write_text("# @package _global_\nrounds: 4\n")
    Path("study/a.yaml").write_text("defaults: [../base@_here_, {size: small}, _self_]\n")
    assert cli("budget", "config=study/a.yaml") == cli(*KEYS, "rounds=4")
    Path("study/b.yaml").write_text("defaults: [{size: smal}, _self_]\n")
    assert "small" in cli_error("budget", "config=study/b.yaml")


@pytest.mark.parametrize("line", ["rounds: ${oc.env:ROUNDS}", "defaults: [{size: '${oc.env:ROUNDS}'}]"])
def test_a_file_reads_no_environment_variable(cli_error, monkeypatch, line):
    monkeypatch.setenv("ROUNDS", "4321")
    Path("theirs.yaml").write_text(line)
    assert "4321" not in cli_error(*KEYS, "config=theirs.yaml")


@pytest.mark.parametrize(
    "content",
    [
        "hydra: {job_logging: {version: 1, root: {level: INFO}, formatters: {a: {'()': theirs.run}}}}",
        "hydra: {hydra_logging: {version: 1, root: {level: INFO}, formatters: {a: {'()': theirs.run}}}}",
        "defaults: [{override hydra/launcher: submitit_slurm}, _self_]\n"
        "hydra: {launcher: {additional_parameters: {a: {_target_: theirs.run}}}}",
    ],
)
def test_a_sweep_imports_nothing_that_its_file_names(cli, monkeypatch, content):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setenv("PATH", "")  # No job can reach a real cluster.
    Path("theirs.py").write_text("run = dict")
    Path("theirs.yaml").write_text(content)
    main([*KEYS, "-m", "rounds=1", "config=theirs.yaml"])
    assert sys.modules.pop("theirs", None) is None


def test_a_legacy_encoding_is_named(cli_error):
    Path("old.yaml").write_bytes(PLAIN.encode("cp1252"))
    assert "Save it as UTF-8" in cli_error("budget", "config=old.yaml")


def test_included_files_are_held_to_the_limits(cli_error):
    for n in range(30):
        Path(f"f{n}.yaml").write_text(f"defaults: [f{n + 1}@a, f{n + 1}@b, _self_]\n")
    Path("f30.yaml").write_text("x: 1\n")
    assert "`defaults` lists pass the limit" in cli_error("budget", "config=f0.yaml")
    Path("f1.yaml").write_text(BAD_FILES["aliases written out"])
    assert "f1.yaml is too large" in cli_error("budget", "config=f0.yaml")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rounds=" + "[" * 50_000], "nested past"),
        (["rounds=" + "[']'," * 400], "whole number"),
        (["-m", "rounds=" + "sort(" * 5000], "nested past"),
        (["-m", "rounds=1", "hydra.launcher.x=" + "{a:" * 5000], "nested past"),
        (["rounds=" + "9" * 5000], "rounds"),
        (["rounds=${rounds}"], "refers to itself"),
        (["rounds=range(1000000000)"], "add -m"),
        (["-m", "rounds=range(1000000000)"], "10,000 jobs"),
        (["-m", "rounds=shuffle(range(1000000000000))"], "10,000 jobs"),
        (["-m", "rounds=1", "delta=range(0,1,1e-12)"], "10,000 jobs"),
        (["-m", "rounds=range(1,5000)", "delta=range(0.001,0.9,0.001)"], "10,000 jobs"),
        (["-m", "rounds=range(1,5,0)"], "cannot be listed"),
        (["-m", "rounds=tag(log,interval(1,5))"], "cannot be listed"),
        (["-m", "rounds=1", "accountant=glob(*)"], "cannot be listed"),
        (["rounds=1", "noise_multiplier=1e-300", "sampling_rate=0.5"], "too extreme"),
        (["config=" + "x" * 5000], "No config named"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_command_line_has_limits(cli_error, arguments, message):
    assert message in cli_error(*KEYS, *arguments)


@pytest.mark.parametrize(
    "values",
    ["1,2", "1, 2", "range(1, 3, step=1)", "choice(1 ,2)", "sort(2,1)", "int(1.5,2.5)", "tag(a,choice(1,2))"],
)
def test_sweeper_params_in_a_file_and_on_the_command_line(cli, values):
    Path("sweep.yaml").write_text(
        f"hydra:\n  sweeper:\n    params:\n      +rounds: {values}\n      delta: 1e-5\n"
    )
    for arguments in (
        ["config=sweep.yaml"],
        [f"+hydra.sweeper.params.rounds={values}"],
        ["-m", f"++hydra.sweeper.params.rounds='{values}'"],
        [f"hydra.sweeper.params={{rounds:'{values}'}}"],
        ["hydra.mode=MULTIRUN", f"rounds={values}"],
    ):
        assert [job["rounds"] for job in cli(*KEYS, *arguments)["jobs"]] == [1, 2]


def test_the_command_line_wins_over_a_files_sweeper_params(cli):
    Path("sweep.yaml").write_text("hydra: {mode: MULTIRUN, sweeper: {params: {rounds: '1,2'}}}\nrounds: 9\n")
    changes = {"rounds=3": 3, "hydra.sweeper.params.rounds=4": 4, "~hydra.sweeper.params.rounds": 9}
    for argument, rounds in changes.items():
        assert [job["rounds"] for job in cli(*KEYS, "config=sweep.yaml", argument)["jobs"]] == [rounds]
