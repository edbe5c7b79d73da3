import numpy as np
import pytest

import pdmbrl
from tests.tiny_runs import train_tiny


def test_an_extreme_rate_of_a_reward_costs_nothing(tmp_path, pdmbrl_home):
    a, b = np.random.default_rng(0).normal(size=(2, 50, 3))
    config = pdmbrl.RewardConfig(out=str(tmp_path / "run"), learning_rate=1e30)
    with pytest.raises(pdmbrl.UserError, match=r"learning_rate.*at most 10"):
        pdmbrl.learn_reward(config, pdmbrl.FeaturePairs(a, b, np.ones(50)))
    assert not [*tmp_path.iterdir(), *pdmbrl_home.iterdir()]


def test_a_stored_run_goes_on_outside_the_ranges(tmp_path, monkeypatch):
    with monkeypatch.context() as unchecked:
        unchecked.setattr("pdmbrl.pipeline.preparing.refuse_extremes", lambda config: None)
        begun = train_tiny(tmp_path, "model.clip_norm=1e7", "stage=model")
    assert pdmbrl.saved_config(tmp_path).model.clip_norm == 1e7
    assert train_tiny(tmp_path, "model.clip_norm=1e7", "resume=true").guarantee == begun.guarantee
