"""A mapping of columns is read as a DataFrame of the same columns is, and records cost what they hold."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch

from pdmbrl import RewardConfig, UserError, load_preferences, load_trajectories

COLUMNS = {
    "episode": ["b", "b", "a", "a"],
    "obs_rate": [1.5, None, 3, 4],
    "obs_ward": ["icu", None, 7, float("nan")],
    "action": ["wait", "treat", "treat", "wait"],
    "reward": [0, 1, 0, 2.5],
    "terminal": ["no", "yes", False, True],
}
KEYS = {"categorical": ["obs_ward", "action"]}


def content(data):
    arrays = (data.observations, data.actions, data.rewards, data.terminated, data.offsets)
    return [np.nan_to_num(array, nan=-99).tolist() for array in arrays], data.spellings


@pytest.mark.parametrize("form", [list, tuple, pd.Series, lambda cells: np.array(cells, object)])
def test_a_mapping_with_names_gives_what_its_csv_gives(form, tmp_path):
    pd.DataFrame(COLUMNS).to_csv(tmp_path / "log.csv", index=False)
    expected = content(load_trajectories(tmp_path / "log.csv", KEYS))
    mapping = {name: form(cells) for name, cells in COLUMNS.items()}
    assert content(load_trajectories(mapping, KEYS)) == expected
    assert content(load_trajectories(pd.DataFrame(COLUMNS), KEYS)) == expected


def test_one_gap_changes_nothing_else_in_a_nested_mapping():
    def read(speed):
        observations = {"speed": speed, "place": torch.arange(8.0).reshape(4, 2)}
        log = {"obs": observations, "action": np.full(4, 0.5), "infos": {"user_id": [*"xxyy"]}}
        return load_trajectories(log | {"episode": [0, 0, 1, 1], "env_id": "Pendulum-v1"})

    whole, gapped = read([1, 2, 3, 4]), read([1, 2, 3, None])
    assert gapped.observations[:3].tolist() == whole.observations[:3].tolist()
    assert np.isnan(gapped.observations[3, 2])
    assert (gapped.owners.tolist(), gapped.env_id) == ([0, 1], "Pendulum-v1")


def test_undeclared_names_in_a_mapping_name_the_key():
    with pytest.raises(UserError, match=r"'icu'.*columns\.categorical"):
        load_trajectories(COLUMNS, {"categorical": "action"})


def test_decisions_without_observations_may_be_names():
    log = {"action": ["mail", "call"], "reward": [1, 0]}
    data = load_trajectories(log, {"categorical": "action", "episode_length": 1})
    assert data.lengths.tolist() == [1, 1]


def peak_bytes(read):
    tracemalloc.start()
    try:
        read()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_records_with_keys_of_their_own_cost_no_cell_for_each_key(tmp_path):
    count = 1500
    steps = [{"obs": n / 7, "action": 0.5, "episode": n // 5, "info": {f"k{n}": 1}} for n in range(count)]
    votes = [{"winner": "elm", "loser": "oak", f"k{n}": 1} for n in range(count)]
    (path := tmp_path / "votes.jsonl").write_text("\n".join(map(json.dumps, votes)))
    columns = {name: [step[name] for step in steps] for name in steps[0]}
    for read in (
        lambda: load_trajectories([steps]),
        lambda: load_trajectories(columns),
        lambda: load_preferences(RewardConfig(str(path))),
    ):
        assert peak_bytes(read) < 4 * count**2
