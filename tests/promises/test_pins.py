"""The first edition of the recipes, with which its unfinished runs go on, is still what it was.

Each method resolves to the same recipe and, with seeded noise, releases the same tensors.

With PDMBRL_EXACT_PINS=1 the tensors must be the same bytes, which holds on one thread of the kind of
processor that `make_v1.py` names.
"""

import json
from itertools import product
from pathlib import Path

import pytest

from pdmbrl import methods
from tests.promises import cases, recipe_grid
from tests.promises.observing import command, departures, read_json, recorded, tensor_differences

RECIPES = recorded("recipes")
PINNED = {
    **{f"runs/{name}": ("train", *settings) for name, settings in cases.PINNED_RUNS.items()},
    **{f"rewards/{name}": ("reward", *cases.REWARDS[name]) for name in cases.PINNED_REWARDS},
}


@pytest.fixture(autouse=True)
def _first_edition(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(methods, "EDITION", 1)


@pytest.mark.parametrize("name", recipe_grid.CONFIGS)
def test_a_recipe_resolves_as_it_did(name: str) -> None:
    spendings, appraisals = range(len(recipe_grid.COUNTS_AND_EPSILONS)), range(len(recipe_grid.APPRAISALS))
    for task, spending, appraisal in product(recipe_grid.TASKS, spendings, appraisals):
        expected = {
            key: RECIPES["parts"][str(numbers[appraisal if key == "policy" else spending])]
            for key, numbers in RECIPES["grid"][f"{name} {task}"].items()
        }
        point = (task, recipe_grid.COUNTS_AND_EPSILONS[spending], recipe_grid.APPRAISALS[appraisal])
        assert departures(recipe_grid.recipe_at(name, task, spending, appraisal), expected) == [], point


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize("run", PINNED)
def test_a_seeded_run_releases_what_it_did(run: str) -> None:
    if run.endswith(cases.NEEDS_MUJOCO):
        pytest.importorskip("mujoco")
    command(*PINNED[run], "out=new")
    for file in ("config.json", "privacy.json"):
        stored = Path(run, "release", file).read_text(encoding="utf-8")
        # Today's reader infers no ends. A run from a stored world model keeps that model's caveat.
        if run != "runs/reused":
            stored = stored.replace(", and inferred if those mark none", "")
        assert departures(read_json(f"new/release/{file}"), json.loads(stored)) == [], file
    assert tensor_differences("new", run) == []


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize(
    ("run", "change"),
    [
        ("runs/bc", "seed=1"),
        ("runs/bc", "privacy.noise_seed=2"),
        ("runs/bc", "prior.learning_rate=0.125"),
        ("runs/reused", "policy.actor_learning_rate=0.0011"),
    ],
)
def test_the_tolerance_hides_no_small_change(run: str, change: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv("PDMBRL_EXACT_PINS", raising=False)
    command(*PINNED[run], change, "out=new")
    assert tensor_differences("new", run) != []
