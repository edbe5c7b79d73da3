from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

from pdmbrl import WorldModelEnv
from pdmbrl.loading.releases import open_release


@pytest.mark.filterwarnings("ignore::UserWarning:gymnasium")  # advice on unbounded and unscaled spaces
@pytest.mark.parametrize("stochastic", [False, True])
def test_gymnasium_accepts_it(tiny_run: Path, stochastic: bool) -> None:
    check_env(WorldModelEnv(tiny_run, stochastic))


def test_it_steps_as_the_model_does_and_ends_at_the_horizon(tiny_run: Path) -> None:
    env, action = WorldModelEnv(tiny_run), np.array([0.5], np.float32)
    start = torch.from_numpy(env.reset(seed=0)[0])
    expected = open_release(tiny_run).simulator.step(
        start[None], torch.from_numpy(action)[None], torch.Generator()
    )
    steps = [env.step(action) for _ in range(200)]
    np.testing.assert_array_equal(steps[0][0], expected.next_observations[0])
    assert steps[0][1] == expected.rewards.item()
    assert [step[3] for step in steps] == [False] * 199 + [True]
