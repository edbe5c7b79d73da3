"""The real datasets are not downloaded here: a small stand-in is put where each would be cached."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from pdmbrl.cli.config_files import find_config, read_config, shipped_names
from pdmbrl.cli.settings import build_config
from pdmbrl.cli.sweep import expand
from pdmbrl.cli.train import COMMAND
from pdmbrl.config.train_checks import check_settings
from pdmbrl.data.trajectories.named import D4RL_NAMES
from pdmbrl.tasks.task import load_task
from tests.tiny_runs import TINY_SIZES


def test_every_shipped_config_is_valid() -> None:
    assert len(shipped_names()) > 20
    for name in shipped_names():
        file = read_config(find_config(name))
        for job in expand("train", file.settings, file.grids or [{}], {}):
            config = build_config(COMMAND, job.settings)
            check_settings(config)
            if config.dataset is not None:
                assert config.dataset in D4RL_NAMES or config.dataset.startswith("mujoco/")
                assert config.env is not None
                assert config.env.lower().partition("-")[0] in config.dataset
                assert load_task(config.env).reference is not None


@pytest.mark.parametrize(
    ("config", "env", "cached"),
    [
        ("d4rl/hopper-medium-v2", "Hopper-v4", "hopper_medium-v2.hdf5"),
        ("minari/hopper-medium-v0", "Hopper-v5", "mujoco/hopper/medium-v0"),
    ],
)
def test_a_named_dataset_trains_and_scores(
    cli: Callable[..., Any],
    tmp_path: Path,
    monkeypatch: pytest.MonkeyPatch,
    config: str,
    env: str,
    cached: str,
) -> None:
    for variable in ("D4RL_DATASET_DIR", "MINARI_DATASETS_PATH"):
        monkeypatch.setenv(variable, str(tmp_path / "cache"))
    cli("collect", f"env={env}", "episodes=20", "behaviour=random", f"out=cache/{cached}")
    assert (tmp_path / "cache" / cached).exists()
    assert 7.9 < cli("train", f"config={config}", *TINY_SIZES, "out=run")["epsilon"] <= 8
    result = cli("evaluate", "run=run", "episodes=2")
    assert result["env"] == env
    assert result["normalised_score"] == pytest.approx(
        100 * (result["mean_return"] + 20.272305) / 3254.572305
    )


def test_an_unknown_name_gets_a_suggestion(cli_error: Callable[..., str]) -> None:
    assert "d4rl/hopper-medium-v2" in cli_error("train", "config=hopper-medium-v2")
