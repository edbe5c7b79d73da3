"""Whether `train estimate=true` keeps away from the units that it sets aside."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch import Tensor

from pdmbrl.common.console import console
from pdmbrl.common.folders import borrowed_home
from pdmbrl.config.train import ModelConfig, PriorConfig, StartConfig, TrainConfig, TrainPrivacyConfig
from pdmbrl.estimates.aside import Coins
from pdmbrl.pipeline.inputs import load_dataset
from pdmbrl.pipeline.resuming import saved_start
from pdmbrl.pipeline.training import train
from pdmbrl.runs.folder import WORLD_MODEL_FILE, RunFolder

_UNITS, _STEPS = 60, 4
# The seed repeats the coins and the noise, so that two runs can differ only by their records.
_SMALLEST_RUN = TrainConfig(
    stage="model",
    estimate=True,
    estimate_share=0.5,
    horizon=_STEPS,
    action_low=0,
    action_high=1,
    privacy=TrainPrivacyConfig(epsilon=8.0, delta=1e-5, accountant="rdp", noise_seed=0),
    model=ModelConfig(rounds=1, hidden=(4,), sampling_rate=1.0),
    prior=PriorConfig(rounds=1, hidden=(4,), sampling_rate=1.0),
    start=StartConfig(rounds=1, sampling_rate=1.0),
)


def set_aside_findings() -> list[str]:
    """Runs `train` itself on two made-up logs, which differ in just the units that an estimate would read."""
    values = np.random.default_rng(0).random((_UNITS, _STEPS, 3))
    values[..., 0] = np.arange(_UNITS)[:, None]
    with tempfile.TemporaryDirectory() as folder, borrowed_home(Path(folder, "home")), console.capture():
        released = _released(values, first := Path(folder, "first"))
        start = saved_start(first)
        assert start is not None
        records = load_dataset(_SMALLEST_RUN, _log(values)).records
        aside = Coins.stored_in(start.facts["aside"]).part(records, aside=True)
        changed = np.unique(aside.data.observations[:, 0]).astype(int)
        values[changed] = 1 - values[changed]
        if _released(values, Path(folder, "second")) == released:
            return []
    return ["Training reads the units that are set aside for an estimate, so those pay twice."]


def _log(values: np.ndarray) -> dict[str, np.ndarray]:
    """From [units, steps, 3]."""
    rows = values.reshape(-1, 3).copy()
    episodes = np.repeat(np.arange(_UNITS), _STEPS)
    return {"observations": rows[:, :2], "actions": rows[:, 1:2], "rewards": rows[:, 2], "episode": episodes}


def _released(values: np.ndarray, out: Path) -> bytes:
    train(replace(_SMALLEST_RUN, out=str(out)), data=_log(values), termination_fn=_never)
    return RunFolder.open(out).read_bytes(WORLD_MODEL_FILE)


def _never(observations: Tensor, *_: Tensor) -> Tensor:
    return observations[:, 0].isnan()
