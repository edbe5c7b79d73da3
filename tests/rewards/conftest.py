from pathlib import Path

import numpy as np
import pytest

from pdmbrl.config.train import ModelConfig, PriorConfig, TrainConfig, TrainPrivacyConfig
from pdmbrl.data.trajectories.demo import pendulum_demo
from pdmbrl.pipeline.training import train


@pytest.fixture(scope="session")
def world_config(tmp_path_factory: pytest.TempPathFactory) -> TrainConfig:
    """A quick private world model of Pendulum, from data without rewards."""
    folder, demo = tmp_path_factory.mktemp("world"), pendulum_demo(400)
    ends = np.isin(np.arange(demo.steps), demo.last_rows)
    np.savez(folder / "data.npz", observations=demo.observations, actions=demo.actions, timeouts=ends)
    small = {"rounds": 40, "batch_size": 8, "hidden": (16,), "sampling_rate": 1.0}
    return TrainConfig(
        dataset=str(folder / "data.npz"),
        env="Pendulum-v1",
        out=str(folder / "run"),
        stage="model",
        privacy=TrainPrivacyConfig(epsilon=8.0),
        model=ModelConfig(**small),
        prior=PriorConfig(**small),
    )


@pytest.fixture(scope="session")
def world_run(world_config: TrainConfig) -> Path:
    return Path(train(world_config).out)
