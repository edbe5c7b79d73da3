"""A logged chance stays with its action, however the rows are stored."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pdmbrl import UserError, load_trajectories
from pdmbrl.stages.shared.records import Records
from tests.made_minari import minari_with_infos

KEYS = {"propensity": "chance"}


def logs():
    """Each chance is half its action."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"episode": np.repeat(range(6), 4), "step": np.tile(range(4), 6)})
    table[["obs", "action", "reward"]] = rng.uniform(0.1, 1, (24, 3)).astype(np.float32)
    return table.assign(chance=table.action / 2)


def as_arrays(table):
    return {name: column.to_numpy() for name, column in table.items()}


def with_dummy_first_rows(table):
    late = ["action", "reward", "chance"]
    return table.assign(**table.groupby("episode")[late].shift())


@pytest.mark.parametrize(
    "stored",
    [
        lambda table: table.sample(frac=1, random_state=0),
        as_arrays,
        lambda table: [as_arrays(episode) for _, episode in table.groupby("episode")],
        with_dummy_first_rows,
    ],
)
def test_a_chance_stays_with_its_action(stored):
    data = load_trajectories(stored(logs()), KEYS)
    part = Records(data).of_units(np.arange(6) % 2 == 0).data
    for read in (data, part, load_trajectories(data)):
        np.testing.assert_array_equal(read.propensities, read.actions[:, 0] / 2)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_minari_infos_hold_chances_and_owners(data_format, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def infos(number, rows):
        return {"chance": np.append(0, rows.chance), "user_id": np.full(5, number // 2)}

    stored = minari_with_infos("chances-v0", logs(), infos, data_format)
    data = load_trajectories(stored, {"propensity": "infos/chance"})
    np.testing.assert_array_equal(data.propensities, data.actions[:, 0] / 2)
    assert data.owners.tolist() == [0, 0, 1, 1, 2, 2]


def test_a_chance_is_never_guessed():
    assert load_trajectories(logs().rename(columns={"chance": "propensity"})).propensities is None


@pytest.mark.parametrize("wrong", [0, -0.7, np.nan, np.inf])
def test_an_impossible_chance_is_refused_by_its_row(wrong):
    table, data = logs(), load_trajectories(logs(), KEYS)
    table.loc[5, "chance"] = wrong
    with pytest.raises(UserError, match="'chance', row 6"):
        load_trajectories(table, KEYS)
    with pytest.raises(UserError, match="'propensities', row 5"):
        load_trajectories(replace(data, propensities=table.chance.to_numpy()))
