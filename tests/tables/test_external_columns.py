"""In the world model, external columns follow the rules that made the logs."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pdmbrl
from tests.tiny_runs import TINY_PRIOR, run_train

BOATS, DAYS = 3000, 8
USUAL_WIND, WIND_DEVIATION, RAIN_CHANCE = 18.0, 8.0, 0.3
KEYS = (
    *("columns.obs=wind,sky,gear,stock", "columns.categorical=sky,gear", "columns.external=wind,sky"),
    *("columns.action=hours", "columns.episode=boat", "columns.step=day", "action_low=0", "action_high=14"),
)


def fleet_log() -> pd.DataFrame:
    """The weather is stationary, and towing thins the stock."""
    rng, days = np.random.default_rng(0), []
    gear, stock = rng.choice(["beam", "otter", "seine"], BOATS), rng.normal(50, 10, BOATS)
    wind = rng.normal(USUAL_WIND, WIND_DEVIATION, BOATS)
    for day in range(DAYS):
        sky = np.where(rng.random(BOATS) < RAIN_CHANCE, "rain", "clear")
        hours = np.clip(6.5 - 0.08 * wind + rng.normal(0, 1.7, BOATS), 0, 14)
        columns = {"wind": wind, "sky": sky, "gear": gear, "stock": stock, "hours": hours}
        days.append(pd.DataFrame({"boat": range(BOATS), "day": day, **columns, "reward": stock * hours}))
        stock = 20 + 0.7 * stock - hours + rng.normal(0, 5, BOATS)
        wind = USUAL_WIND + 0.6 * (wind - USUAL_WIND) + rng.normal(0, 0.8 * WIND_DEVIATION, BOATS)
    return pd.concat(days)


def test_stationary_weather_does_not_drift(tmp_path: Path) -> None:
    fleet_log().to_csv(tmp_path / "fleet.csv", index=False)
    sizes = ("model.rounds=100", "model.hidden=[32,32]", *TINY_PRIOR, "stage=model")
    noise = ("privacy.epsilon=8", "privacy.noise_seed=0")
    run = run_train(tmp_path / "run", f"dataset={tmp_path / 'fleet.csv'}", *KEYS, *sizes, *noise).out
    world = pdmbrl.load_world_model(run, seed=0)
    states = world.reset(4000)
    for _ in range(DAYS - 1):
        states = world.step(states, np.full((4000, 1), 5.0)).next_observations
    wind, sky = states[:, :2].T
    assert wind.mean() == pytest.approx(USUAL_WIND, abs=1)
    assert wind.std() == pytest.approx(WIND_DEVIATION, rel=0.1)
    rain = world.schema.observations[1].values.index("rain")
    assert np.mean(sky == rain) == pytest.approx(RAIN_CHANCE, abs=0.04)
