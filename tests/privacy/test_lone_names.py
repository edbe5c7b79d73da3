"""Where every unit holds a name of its own, none is published, however many they are."""

import pytest
from scipy.stats import norm

import pdmbrl
from pdmbrl.pipeline.inputs import load_dataset
from pdmbrl.pipeline.own_parts import OwnParts
from pdmbrl.pipeline.world_stage import WorldStage
from pdmbrl.privacy.plans import CountPlan
from pdmbrl.rewards.methods import Method
from pdmbrl.rewards.recipe import DescentRecipe
from pdmbrl.rewards.spending import Needs, divide_budget
from tests.made_tables import write_rows

DELTA, UNITS = 1e-5, 1_000_000
PRIVACY = pdmbrl.TrainPrivacyConfig(epsilon=1.0, delta=DELTA)


def chance_of_any(plan):
    return UNITS * norm.sf(plan.threshold, 1, plan.plan.noise_multiplier)


@pytest.fixture(autouse=True)
def _a_million_units(monkeypatch):
    monkeypatch.setattr(CountPlan, "release", lambda *_: float(UNITS))


def test_a_category(tmp_path):
    rows = [["id", "code", "action"], *([n // 2, f"c{n // 2}", n / 20] for n in range(20))]
    config = pdmbrl.TrainConfig(
        dataset=str(write_rows(tmp_path / "log.csv", rows)),
        method="bc",
        columns={"episode": "id", "obs": "code", "categorical": "code"},
        action_low=0,
        action_high=1,
        privacy=PRIVACY,
    )
    dataset = load_dataset(config)
    fitter, _ = WorldStage.of(config, dataset, OwnParts()).plan(dataset.records)
    assert 0 < chance_of_any(fitter.selection(dataset.spaces.schema).plan) < DELTA


def test_an_item():
    descent = DescentRecipe.of(pdmbrl.RewardConfig())
    spending = divide_budget(Method("dp_sgd", "comparison"), PRIVACY, descent, UNITS, Needs(2, True, {}))
    assert 0 < chance_of_any(spending.names_plan()) < DELTA
