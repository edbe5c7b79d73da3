"""The manual's commands and snippets are taken from its pages, so that they cannot drift."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np

import pdmbrl
from pdmbrl.cli.main import main

ROOT = Path(__file__).parents[2]
HOUSEHOLDS = 40


def code_blocks(page):
    """Each block's language and code."""
    return re.findall(r"^```(\w+)\n(.*?)^```$", (ROOT / "docs" / page).read_text("utf-8"), re.M | re.S)


def run_line(line, units):
    program, *arguments = shlex.split(line, comments=True)
    if program == "python":
        subprocess.run([sys.executable, ROOT / arguments[0], str(units)], check=True)
    else:
        assert program == "pdmbrl"
        assert main(arguments) == (2 if line.endswith("# This fails.") else 0), line


def follow(page, units=HOUSEHOLDS):
    """Do all that a page says, and give the names that its Python leaves."""
    names = {}
    for language, code in code_blocks(page):
        if language == "bash":
            for line in code.splitlines():
                run_line(line, units)
        elif language == "yaml":
            Path(code.splitlines()[0].removeprefix("# ")).write_text(code, "utf-8")
        elif language == "python":
            exec(code, names)
    return names


def test_the_worked_examples_give_actions_in_their_files_own_values(small_runs):
    names = follow("examples.md", units=600)  # Enough for the plans to be selected.
    assert [result.guarantee.private for result in small_runs] == [True] * 4
    assert names["doses"].shape == (3, 1)
    assert set(names["doses"][:, 0]) <= {0, 1, 2}
    assert set(names["offers"]) <= {"none", "email", "call"}


def test_the_tutorial_leads_from_its_csv_to_a_policy_that_onnxruntime_runs(small_runs, capsys):
    names = follow("tutorial.md")
    printed = capsys.readouterr()
    assert f"one owner ({HOUSEHOLDS}, with up to 3 episodes each)" in printed.out
    assert "Total: epsilon = 3 at" in printed.out
    assert "cap" in printed.err.rpartition("Error:")[2]
    shown = [code.split() for language, code in code_blocks("tutorial.md") if language == "text"]
    guarantee, _, findings = Path("policy/statement.txt").read_text("utf-8").partition("Which policy this is")
    assert "How good the world model is" in findings
    # The attacker's chance follows the run's own noise, which the tests' small sizes change.
    assert re.sub(r"6\d(\.\d)?%", "63.8%", guarantee).split() in shown
    expected, _ = pdmbrl.load_policy("runs/heating").predict(names["observations"])
    np.testing.assert_allclose(names["actions"], expected, atol=1e-4)
    assert "The limit on Cost, at most 17" in Path("rules/statement.txt").read_text("utf-8")
    assert Path("runs/rules/release/rules.txt").read_text("utf-8") in printed.out
    assert "By outdoor_temp < 5:" in printed.out
    cold = {"observations": np.array([[10, 5], [14, 0]], np.float32)}
    assert names["onnxruntime"].InferenceSession("rules/policy.onnx").run(None, cold)[0].max() <= 3


def test_the_snippets_on_extending_run_in_order(small_runs):
    names = {}
    for _, code in code_blocks("extending.md"):
        exec(code, names)
    assert {result.guarantee.private for result in small_runs} == {True}
    assert names["step"].next_observations.shape == (4, 3)
    assert names["agent"].num_timesteps > 0


def test_the_api_reference_lists_every_public_name_once():
    listed = re.findall(r"^::: pdmbrl\.(\S+)$", (ROOT / "docs/api.md").read_text("utf-8"), re.M)
    assert sorted(listed) == pdmbrl.__all__
