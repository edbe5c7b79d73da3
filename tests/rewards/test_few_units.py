import numpy as np
import pytest

from pdmbrl.config.reward import RewardConfig
from pdmbrl.data.preferences.pairs import FeaturePairs
from pdmbrl.pipeline.reward import learn_reward


@pytest.mark.parametrize(
    ("method", "users", "warned"),
    [
        ("user_adaptive", 5, True),
        ("user_adaptive", 200, False),
        ("rr", 5, True),
        ("rr", 200, False),
        ("mle", 5, False),
    ],
)
def test_too_few_units_are_warned_of(method, users, warned, tmp_path, capsys):
    rows = np.arange(200)
    pairs = FeaturePairs(np.zeros((200, 1)), np.ones((200, 1)), rows % 2, rows % users)
    learn_reward(RewardConfig(out=str(tmp_path / "run"), method=method, rounds=1, feature_scale=1.0), pairs)
    assert ("users are too few" in " ".join(capsys.readouterr().err.split())) == warned
