"""Where every unit holds a name of its own, none is published, however many they are."""

import pytest
from scipy.stats import norm

import pdmbrl
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.mechanisms import NamesPlan, gaussian_plans
from pdmbrl.rewards.methods import Method
from pdmbrl.rewards.recipe import DescentRecipe
from pdmbrl.rewards.spending import Needs, divide_budget, names_limits
from tests.made_tables import write_rows

DELTA, UNITS = 1e-5, 1_000_000
PRIVACY = pdmbrl.TrainPrivacyConfig(epsilon=1.0, delta=DELTA)


def chance_of_any(plan):
    return UNITS * norm.sf(plan.threshold, 1, plan.plan.noise_multiplier)


@pytest.fixture(autouse=True)
def _a_million_units(monkeypatch):
    monkeypatch.setattr(Gate, "noised_count", lambda *_: float(UNITS))


def test_a_category(tmp_path, monkeypatch):
    rows = [["id", "code", "action"], *([n // 2, f"c{n // 2}", n / 20] for n in range(20))]
    config = pdmbrl.TrainConfig(
        dataset=str(write_rows(tmp_path / "log.csv", rows)),
        method="bc",
        columns={"episode": "id", "obs": "code", "categorical": "code"},
        action_low=0,
        action_high=1,
        privacy=PRIVACY,
        prior=pdmbrl.PriorConfig(rounds=1, hidden=(4,), sampling_rate=1.0),
        out=str(tmp_path / "run"),
    )
    names, selections = Gate.names, []

    def watched(gate, name, *asked):
        selections.append(NamesPlan(gate.plans[name], *asked[-2:]))
        return names(gate, name, *asked)

    monkeypatch.setattr(Gate, "names", watched)
    pdmbrl.train(config)
    assert 0 < chance_of_any(*selections) < DELTA


def test_an_item():
    descent = DescentRecipe.of(pdmbrl.RewardConfig())
    stated, count = divide_budget(Method("dp_sgd", "comparison"), PRIVACY, descent, UNITS, Needs(2, True, {}))
    assert (
        0
        < chance_of_any(NamesPlan(gaussian_plans(stated.events)["items"], *names_limits(stated, count)))
        < DELTA
    )
