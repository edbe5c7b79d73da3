"""A formula that names the logged reward, in the logs, in the world model and in an estimate."""

import numpy as np
import pytest
import torch

import pdmbrl
from pdmbrl import UserError
from pdmbrl.loading.releases import open_release
from tests.made_effects import offered, settings_of, train_on, write_log
from tests.tiny_runs import TINY_POLICY, run_train

# Offer 2 gains x, so at this price it pays only above 0.5. Offer 0 gains -x, and is free.
PRICED = "reward_formula=reward - 0.5 * (offer == 2)"


@pytest.fixture(scope="module")
def priced(tmp_path_factory):
    return train_on(tmp_path_factory.mktemp("priced") / "run", offered(), PRICED)


def test_the_logs_judge_the_reward_less_a_penalty(priced):
    offers = pdmbrl.load_policy(priced).predict({"x": np.array([-0.8, 0.3, 0.9])})[0]
    np.testing.assert_array_equal(offers.ravel(), [0, 1, 2])
    assert not settings_of(priced)["choice"]["has_new_reward"]


def test_the_model_applies_another_penalty_to_the_reward_that_it_learned(priced, tmp_path):
    again = run_train(tmp_path / "run", f"from={priced}", "reward_formula=2 * reward - offer", *TINY_POLICY)
    states, offers = torch.linspace(-1, 1, 30)[:, None], (torch.arange(30.0) % 3)[:, None]
    first, second = (
        open_release(run).simulator.step(states, offers, torch.Generator().manual_seed(0)).rewards
        for run in (priced, again.out)
    )
    logged = first + 0.5 * (offers[:, 0] == 2)
    assert logged.std() > 0
    torch.testing.assert_close(second, 2 * logged - offers[:, 0])


def test_an_estimate_judges_by_the_same_formula(priced, tmp_path):
    log = offered(seed=5)
    privacy = pdmbrl.TrainPrivacyConfig(epsilon=8, noise_seed=0)
    dataset = str(write_log(tmp_path / "fresh.parquet", log))
    found = pdmbrl.estimate(pdmbrl.EstimateConfig(priced, dataset, privacy, out=tmp_path / "estimate"))
    assert found.logged == pytest.approx((log["reward"] - 0.5 * (log["offer"] == 2)).sum(1).mean(), abs=0.05)
    # In each of four steps: the mean of -x where it is positive, and of x - 0.5 where that is.
    assert found.low < 4 * (1 / 4 + 1 / 16) < found.high


def test_a_reward_that_was_not_logged_cannot_be_named(tmp_path):
    log = {name: column for name, column in offered(50).items() if name != "reward"}
    with pytest.raises(UserError, match="there is no logged reward"):
        train_on(tmp_path / "run", log, PRICED)
    assert not (tmp_path / "run").exists()
