import ast
import runpy
from pathlib import Path

import pytest

import pdmbrl

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.py"))
each_example = pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)


def paths_into_pdmbrl(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name.startswith("pdmbrl."))
        elif isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "pdmbrl":
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute):
            is_private = node.attr.startswith("_") and not node.attr.endswith("__")
            if is_private or ast.unparse(node.value) == "pdmbrl":
                yield ast.unparse(node)


def test_the_examples_that_the_manual_names_exist():
    named = {"arrays_in", "custom_learner", "custom_network", "stable_baselines"}
    assert named <= {path.stem for path in EXAMPLES}


@each_example
def test_an_example_is_under_40_lines(path):
    assert len(path.read_text("utf-8").splitlines()) < 40


@each_example
def test_an_example_uses_public_names_only(path):
    assert set(paths_into_pdmbrl(path.read_text("utf-8"))) <= {f"pdmbrl.{name}" for name in pdmbrl.__all__}


@each_example
def test_an_example_runs_and_makes_a_private_release(path, small_runs):
    runpy.run_path(str(path), run_name="__main__")
    assert {result.guarantee.private for result in small_runs} == {True}
