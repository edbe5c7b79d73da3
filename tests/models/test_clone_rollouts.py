"""Whether a world model takes its logs for random ones."""

import numpy as np
import pytest
import torch

import pdmbrl
from pdmbrl.loading.released_world import ReleasedWorld
from pdmbrl.models.clone_rollouts import explains_little
from pdmbrl.runs.folder import RunFolder


@pytest.mark.parametrize(("purpose", "is_random"), [((0, 0, 0), True), ((0.8, 0, 0), False)])
def test_logs_are_not_random_if_one_action_has_a_purpose(tmp_path, purpose, is_random):
    rng = np.random.default_rng(0)
    logs = {
        "observations": rng.normal(size=(500, 11, 2)),
        "actions": purpose + rng.uniform(-0.2, 0.2, (500, 10, 3)) * (1 if any(purpose) else 5),
        "rewards": rng.normal(size=(500, 10)),
    }
    config = pdmbrl.TrainConfig(
        out=str(tmp_path),
        stage="model",
        action_low=-1.0,
        action_high=1.0,
        privacy=pdmbrl.TrainPrivacyConfig(epsilon=8.0, noise_seed=0),
        model=pdmbrl.ModelConfig(rounds=5),
        start=pdmbrl.StartConfig(rounds=5),
    )
    release = ReleasedWorld.read(RunFolder.open(pdmbrl.train(config, data=logs).out), None).release
    assert explains_little(release, torch.tensor(logs["observations"][:, 0]).float()) == is_random
