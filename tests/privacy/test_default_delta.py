"""The default delta suits the data's size, and says nothing of the exact count."""

import json

import numpy as np
import pytest

import pdmbrl
from pdmbrl.privacy.accounting import epsilon_spent
from pdmbrl.privacy.delta import delta_for
from tests.made_people import one_row, rounded

CLONE = {"method": "bc", "action_values": {"action": [0, 1]}, "prior": {"rounds": 2, "sampling_rate": 1}}


def test_it_is_a_tenth_of_one_over_the_count_but_no_more_than_1e_5():
    counts = (-3, 1000, 10_000, 10_001, 64_000, 10**6, 3 * 10**6)
    assert [delta_for(None, count) for count in counts] == [1e-5, 1e-5, 1e-5, 9e-6, 1e-6, 1e-7, 3e-8]


def test_a_run_and_its_estimate_hold_at_it(tmp_path):
    table = one_row(0, 15_000, obs=rounded)
    result = pdmbrl.train(pdmbrl.TrainConfig(out=str(tmp_path / "run"), estimate=True, **CLONE), data=table)
    for guarantee in (result.guarantee, result.estimate.guarantee):
        assert guarantee.delta in (8e-6, 9e-6)
        assert epsilon_spent(guarantee.events, guarantee.delta) <= guarantee.epsilon
    assert json.loads((result.out / "release/config.json").read_text())["privacy"]["delta"] == guarantee.delta
    assert pdmbrl.read_ledger(pdmbrl.LedgerConfig(run=str(result.out))).epsilon == 1
    assert pdmbrl.inspect(pdmbrl.InspectConfig(), table).delta == 6e-6


def test_it_follows_the_noised_count_of_a_reward(tmp_path):
    a, b = np.random.default_rng(0).normal(size=(2, 12_500, 1))
    pairs, deltas = pdmbrl.FeaturePairs(a, b, (b > a)[:, 0].astype(float)), set()
    for seed in range(4):
        privacy = {"epsilon": 0.02, "noise_seed": seed}
        config = pdmbrl.RewardConfig(
            out=str(tmp_path / str(seed)), privacy=privacy, rounds=1, sampling_rate=1
        )
        deltas.add(pdmbrl.learn_reward(config, pairs).guarantee.delta)
    assert len(deltas) > 1
    assert min(deltas) < 1e-5


def test_a_large_one_is_warned_of_before_anything_is_charged(tmp_path, capsys):
    table = one_row(0, 500, obs=rounded)
    pdmbrl.read_ledger(pdmbrl.LedgerConfig(cap=0.01), table)
    with pytest.raises(pdmbrl.UserError, match="past its cap"):
        pdmbrl.train(pdmbrl.TrainConfig(out=str(tmp_path), privacy={"delta": 0.01}, **CLONE), data=table)
    assert "privacy.delta=0.01 is large for 500 units" in capsys.readouterr().err
