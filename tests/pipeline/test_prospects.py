import math

import numpy as np
import pytest

import pdmbrl
from pdmbrl.cli.main import main
from tests.made_clinic import QUICK
from tests.made_tables import write_rows
from tests.tiny_runs import TINY_SIZES, run_train

KEYS = ("columns.obs=age,risk", "columns.action=taken", "columns.reward=gain", "columns.episode=id")
OFFERS = ("action_values.taken=[a,b,c]",)


def log(path, act, pay=lambda rng, count: rng.random(count) < 0.4, count=1500, seed=0):
    rng = np.random.default_rng(seed)
    age, risk = rng.uniform(20, 80, count), rng.normal(size=count)
    columns = (np.arange(count) + 10**6 * seed, age, risk, act(rng, age, risk), pay(rng, count) * 1.0)
    return write_rows(
        path / f"log{seed}.csv", [["id", "age", "risk", "taken", "gain"], *zip(*columns, strict=True)]
    )


def any_offer(rng, age, risk):
    return rng.choice(list("abc"), len(age))


def prospects(path, epsilon=3.0, **keys):
    columns = {"obs": ["age", "risk"], "action": "taken", "reward": "gain", "episode": "id"}
    config = pdmbrl.InspectConfig(str(path), columns=columns, privacy={"epsilon": epsilon}, **keys)
    return pdmbrl.inspect(config).prospects


@pytest.mark.parametrize("noise", [0.0, 0.5])
def test_an_amount_varies_by_what_the_observations_do_not_foretell(tmp_path, noise):
    found = prospects(
        log(tmp_path, lambda rng, age, risk: age / 10 + (risk > 0) + rng.normal(0, noise, len(age)))
    )
    (action,) = found.actions
    assert action.spread == pytest.approx(0.8 * noise, abs=0.08)
    assert action.is_fixed == (found.smallest_gain == math.inf) == (noise == 0)


def test_a_discrete_rule_is_told_from_a_draw(tmp_path):
    listed = {"action_values": {"taken": list("abc")}}
    (drawn,) = prospects(log(tmp_path, any_offer), **listed).actions
    (ruled,) = prospects(log(tmp_path, lambda _, age, risk: np.where(age > 50, "a", "b")), **listed).actions
    assert drawn.spread == pytest.approx(2 / 3, abs=0.08)
    assert (drawn.is_fixed, ruled.is_fixed) == (False, True)


def test_the_text_says_how_rare_rewards_are_and_lists_no_mechanisms(tmp_path, capsys):
    path = log(tmp_path, any_offer, lambda _, count: 50 * (np.arange(count) % 50 == 0))
    assert main(["inspect", f"dataset={path}", *KEYS, *OFFERS]) == 0
    text = capsys.readouterr().out
    assert "Only 2% of the episodes return anything but 0" in text
    assert "multiplier" not in text


def test_the_smallest_gain_is_near_the_margin_that_an_estimate_has(tmp_path):
    run = run_train(
        tmp_path / "run", f"dataset={log(tmp_path, any_offer)}", *KEYS, *OFFERS, *TINY_SIZES, *QUICK
    ).out
    others = log(tmp_path, any_offer, count=4000, seed=1)
    judged = pdmbrl.estimate(pdmbrl.EstimateConfig(run, str(others), privacy={"epsilon": 4, "noise_seed": 0}))
    found, noisier = (
        prospects(others, epsilon, action_values={"taken": list("abc")}) for epsilon in (4, 0.5)
    )
    assert 0.6 < found.smallest_gain / ((judged.gain_high - judged.gain_low) / 2) < 1.6
    assert found.smallest_gain < min(found.smallest_gain_aside, noisier.smallest_gain)
