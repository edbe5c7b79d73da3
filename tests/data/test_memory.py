"""Data in memory is read as the same content in a file is."""

import copy
import dataclasses
import subprocess
import sys
from types import SimpleNamespace

import minari
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

from pdmbrl.common.errors import UserError
from pdmbrl.data.collecting.write import write_dataset
from pdmbrl.data.trajectories.fingerprint import fingerprint
from pdmbrl.data.trajectories.load import load_trajectories
from tests.data.made import (
    OWN_FINALS,
    WRITERS,
    assert_holds,
    d4rl_arrays,
    imitation_arrays,
    make_episodes,
    table_rows,
)

EPISODES = make_episodes()
ARRAYS, ROWS = d4rl_arrays(EPISODES), table_rows(EPISODES)


def fields(e):
    return {
        "obs": e.states,
        "actions": e.actions,
        "rewards": e.rewards,
        "terminal": e.terminated,
        "user": e.user,
    }


SOURCES = {
    "arrays": lambda: ARRAYS,
    "lists": lambda: {name: array.tolist() for name, array in ARRAYS.items()},
    "tensors": lambda: {
        name: torch.tensor(array, requires_grad=array.dtype.kind == "f") for name, array in ARRAYS.items()
    },
    "lists of tensors": lambda: {name: list(torch.tensor(array)) for name, array in ARRAYS.items()},
    "columns": lambda: {name: [row[name] for row in ROWS] for name in ROWS[0]},
    "final observations": lambda: imitation_arrays(EPISODES),
    "mappings": lambda: list(map(fields, EPISODES)),
    "objects": lambda: (SimpleNamespace(**fields(e)) for e in EPISODES),
    "nested": lambda: [fields(e) | {"obs": {"b": e.states[:, 5:], "a": e.states[:, :5]}} for e in EPISODES],
    "records": lambda: [{"steps": [row for row in ROWS if row["episode"] == n]} for n in range(4)],
    "pandas": lambda: pd.DataFrame(ROWS).assign(note=[{"a": 1}, "text"] * 7),
    "pandas with an index": lambda: (
        pd.DataFrame(ROWS).set_index(["episode", "step"]).sample(frac=1, random_state=0)
    ),
    "pandas groups": lambda: [frame for _, frame in pd.DataFrame(ROWS).groupby("episode")],
    "polars": lambda: pl.DataFrame(ROWS),
    "arrow": lambda: pa.Table.from_pylist(ROWS),
    "trajectories": lambda: load_trajectories(ARRAYS, OWN_FINALS),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_each_kind_of_data_gives_what_its_file_gives(kind, tmp_path):
    data = load_trajectories(SOURCES[kind](), None if kind == "trajectories" else OWN_FINALS)
    assert_holds(data, EPISODES)
    assert fingerprint(data) == fingerprint(load_trajectories(WRITERS["npz"](tmp_path / "d", EPISODES)))


def test_minari_objects(tmp_path):
    dataset = minari.MinariDataset(
        write_dataset(load_trajectories(ARRAYS, OWN_FINALS), tmp_path / "set-v0") / "data"
    )
    assert_holds(load_trajectories(dataset), EPISODES)
    assert_holds(load_trajectories(dataset.iterate_episodes()), EPISODES, owners=False)
    assert load_trajectories(dataset.filter_episodes(lambda e: len(e) > 3)).lengths.tolist() == [4, 6]


def test_the_users_arrays_are_left_alone():
    arrays = {name: array for name, array in imitation_arrays(EPISODES).items() if name != "infos"}
    before = copy.deepcopy(arrays)
    load_trajectories(arrays, {"first_row": "dummy"})
    np.testing.assert_equal(arrays, before)


def test_no_library_is_imported_for_its_types():
    program = (
        "import sys; from pdmbrl import load_trajectories;"
        "load_trajectories([{'obs': [1., 2.], 'action': [.5], 'user': 'ann'}]);"
        "print(sorted({'pandas', 'polars', 'torch'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


def changed(**values):
    return dataclasses.replace(load_trajectories(ARRAYS, OWN_FINALS), **values)


def cyclic():
    mapping = {}
    mapping["obs"] = mapping
    return mapping


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (7, "cannot be read from this int"),
        (np.zeros((3, 2)), "cannot be read from this ndarray"),
        ([], "no episodes"),
        ({}, "no array for the observations"),
        (["a.csv", "b.csv"], "item 0 is a str"),
        (cyclic(), "nested deeper"),
        (ARRAYS | {"actions": [[1], [1, 2]]}, "'actions' .* rows of equal length"),
        (ARRAYS | {"rewards": ["high"] * 14}, "'rewards', row 1 .* 'high'"),
        (ARRAYS | {"user": [None] * 14}, "'user', row 0 .* empty"),
        ([fields(EPISODES[0]) | {"obs": EPISODES[0].states[:2]}], "'0/obs' has 2 rows"),
        ([fields(EPISODES[0]), fields(EPISODES[2]) | {"obs": np.ones((7, 2))}], "'1/obs' has 2 values a row"),
        (
            [fields(e) | {"rewards": e.rewards * np.nan} for e in EPISODES[:1]],
            "'rewards', row .* of episode 0 .*NaN",
        ),
        (pd.DataFrame(ROWS).assign(action_1=np.nan), "'action_1', row 1"),
        (changed(offsets=np.array([0, 9, 5, 14])), "'offsets' must rise"),
        (changed(rewards=np.full(14, np.inf, np.float32)), "'rewards', row 0 .* inf"),
        (changed(terminated=np.ones(14, bool)), "'terminated', row 0 .* inside an episode"),
        (changed(owners=np.zeros(14, int)), "'owners' has 14 rows"),
        (changed(env_settings={"xml_file": "a.xml"}), "'xml_file' must be a number"),
    ],
)
def test_bad_data_gets_its_cause(data, message):
    with pytest.raises(UserError, match=message):
        load_trajectories(data)


def test_hand_built_trajectories_get_the_documented_types():
    data = changed(observations=ARRAYS["observations"].astype(np.float64), owners=["c", "a", "b", "c"])
    assert_holds(load_trajectories(data), EPISODES)


def test_large_ids_stay_apart_beside_any_other():
    users = [2**60, 2**60 + 1, 0.5]
    data = load_trajectories({"obs": [1.0] * 3, "action": [0.5] * 3, "episode": [0, 1, 2], "user": users})
    assert data.owners.tolist() == [0, 1, 2]


def test_records_whose_keys_all_differ_are_refused_quickly():
    with pytest.raises(UserError, match="too many columns"):
        load_trajectories({"observations": [{f"key{n}": 0.0} for n in range(60_000)], "actions": [0.0]})
