import tempfile
from pathlib import Path

import minari
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pdmbrl.common.errors import UserError
from pdmbrl.data.collecting.write import write_dataset
from pdmbrl.data.tables import delimited as tables_text
from pdmbrl.data.trajectories import dataset as trajectories
from pdmbrl.data.trajectories.fingerprint import fingerprint
from pdmbrl.data.trajectories.load import load_trajectories
from tests.data import made
from tests.data.made import (
    OWN_FINALS,
    WRITERS,
    assert_holds,
    d4rl_arrays,
    make_episodes,
    write_hdf5,
    write_npz,
)

EPISODES = make_episodes()
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=8)
LENGTHS = st.lists(st.integers(1, 6), min_size=1, max_size=12)


@pytest.mark.parametrize("format", WRITERS)
@SEEDED
@given(lengths=LENGTHS, observation_dim=st.integers(1, 12), action_dim=st.integers(1, 3), seed=st.integers(0))
def test_every_format_gives_the_episodes_written(format, lengths, observation_dim, action_dim, seed):
    episodes = make_episodes(lengths, observation_dim, action_dim, seed)
    with tempfile.TemporaryDirectory() as folder:  # no suffix: the content tells the format
        assert_holds(load_trajectories(WRITERS[format](Path(folder, "data"), episodes), OWN_FINALS), episodes)


@pytest.mark.parametrize("format", ["d4rl", "npz", "imitation", "csv", "parquet"])
@settings(SEEDED, max_examples=25)
@given(place=st.floats(0, 1, exclude_max=True), byte=st.none() | st.integers(0, 255))
def test_a_damaged_file_is_explained_or_gives_valid_data(format, place, byte):
    with tempfile.TemporaryDirectory() as folder:
        path = WRITERS[format](Path(folder, "data"), EPISODES)
        content = path.read_bytes()
        cut = int(place * len(content))
        path.write_bytes(content[:cut] + (b"" if byte is None else bytes([byte]) + content[cut + 1 :]))
        try:
            data = load_trajectories(path)
        except UserError as error:
            message = str(error)
        else:
            message = str(path)
            assert byte is not None or format == "csv"  # only text can be cut between two rows
            assert np.isfinite(data.observations).all()
            assert data.offsets[-1] == data.steps == len(data.actions)
        assert str(path) in message


@pytest.mark.parametrize("format", ["d4rl", "imitation", "csv"])
def test_the_size_of_blocks_changes_nothing(format, tmp_path, monkeypatch):
    monkeypatch.setattr(trajectories, "BLOCK_VALUES", 30)
    rows = made.table_rows(EPISODES)
    monkeypatch.setattr(tables_text, "CHUNK_CHARACTERS", 2 * len(",".join(map(str, rows[0].values()))))
    assert_holds(load_trajectories(WRITERS[format](tmp_path / "data", EPISODES), OWN_FINALS), EPISODES)


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_minari_dict_observations_are_flattened(data_format, tmp_path):
    data = load_trajectories(made.write_minari(tmp_path / "set", EPISODES, data_format, nested=True))
    assert_holds(data, EPISODES)
    assert [bound.tolist() for bound in data.action_bounds] == [[-1, -1], [1, 1]]


def test_d3rlpy_1_episodes_follow_episode_terminals(tmp_path):
    arrays = d4rl_arrays(EPISODES, without=("next_observations", "user"))
    arrays["episode_terminals"] = (arrays["terminals"] | arrays.pop("timeouts")).astype(np.float32)
    arrays["terminals"][-2] = True
    data = load_trajectories(write_hdf5(tmp_path / "d.h5", arrays | {"discrete_action": False}))
    assert_holds(data, EPISODES, stored_next=False, owners=False)


def test_d3rlpy_2_keeps_arrays_for_each_episode(tmp_path):
    arrays = {"num_episodes": len(EPISODES), "version": "2.1"}
    for i, e in enumerate(EPISODES):
        arrays |= {f"observations_{i}": e.states[:-1], f"actions_{i}": e.actions}
        arrays |= {f"rewards_{i}": e.rewards[:, None], f"terminated_{i}": e.terminated}
    data = load_trajectories(write_hdf5(tmp_path / "d.h5", arrays))
    assert_holds(data, EPISODES, stored_next=False, owners=False)


def test_arrays_may_have_an_episode_axis(tmp_path):
    episodes = make_episodes([5] * 4)
    arrays = {key: np.stack([getattr(e, key) for e in episodes]) for key in ("states", "actions", "rewards")}
    arrays |= {"terminated": [e.terminated for e in episodes], "owner": [e.user for e in episodes]}
    assert_holds(load_trajectories(write_npz(tmp_path / "d.npz", arrays)), episodes)


@pytest.mark.parametrize("name", ["d.hdf5", "d.npz", "d.csv", "d.parquet", "set-v0"])
def test_what_is_written_reads_back_and_is_never_overwritten(name, tmp_path):
    data = load_trajectories(WRITERS["minari"](tmp_path / "source", EPISODES))
    assert_holds(load_trajectories(write_dataset(data, tmp_path / name), OWN_FINALS), EPISODES)
    with pytest.raises(UserError, match="exists already"):
        write_dataset(data, tmp_path / name)
    assert {path.name for path in tmp_path.iterdir()} == {"source", name}


def test_minari_itself_reads_what_is_written(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    data = load_trajectories("demo-3")
    write_dataset(data, tmp_path / "me" / "demo-v0")
    theirs = minari.load_dataset("me/demo-v0")
    assert (theirs.id, theirs.total_steps, theirs.recover_environment().spec.id) == (
        "me/demo-v0",
        600,
        data.env_id,
    )
    np.testing.assert_array_equal(theirs[2].observations[1:], data.next_observations[400:])


def test_the_fingerprint_follows_observations_and_actions_only(tmp_path):
    def of(arrays):
        return fingerprint(load_trajectories(write_hdf5(tmp_path / "d.h5", arrays)))

    expected = fingerprint(load_trajectories(WRITERS["csv"](tmp_path / "d.csv", EPISODES)))
    assert of(d4rl_arrays(EPISODES[::-1], without=("rewards", "user", "next_observations"))) == expected
    assert of(d4rl_arrays(EPISODES[1:])) != expected
    swapped = d4rl_arrays(EPISODES)
    swapped["actions"][[0, 1]] = swapped["actions"][[1, 0]]
    assert of(swapped) != expected


SHARED = Path(__file__).parents[2].parent / "shared" / "data"


@pytest.mark.skipif(not SHARED.is_dir(), reason="the third-party files in ../shared/data are absent")
@pytest.mark.parametrize(
    ("name", "episodes", "steps", "dims", "discrete"),
    [
        ("trajectories/pendulum_random_v1.1.0.h5", 500, 500 * 199, (3, 1), False),
        ("trajectories/cartpole_v1.1.0.h5", 1582, 99_866, (4, 1), True),
        ("trajectories/cs285_halfcheetah_v4.npz", 2, 2000, (17, 6), False),
        ("trajectories/imitation_pendulum.npz", 56, 56 * 200, (3, 1), False),
        ("minari/D4RL/door/human-v2", 25, 6729, (39, 28), False),
        ("minari/pendulum-minari043-v0", 56, 56 * 200, (3, 1), False),
    ],
)
def test_files_that_others_made(name, episodes, steps, dims, discrete):
    data = load_trajectories(SHARED / name)
    assert (data.episodes, data.steps, data.discrete_actions) == (episodes, steps, discrete)
    assert (data.observation_dim, data.action_dim) == dims
