"""Logs as libraries write them give the episodes that were played, or a refusal whose key does."""

import json
import re

import gymnasium as gym
import h5py
import numpy as np
import pytest

from pdmbrl.common.errors import UserError
from pdmbrl.data.trajectories.fingerprint import fingerprint, partitions
from pdmbrl.data.trajectories.load import load_trajectories
from tests.data.containers import FLAT, joined, rows_of
from tests.data.made import (
    OWN_FINALS,
    assert_holds,
    d4rl_arrays,
    make_episodes,
    write_csv,
    write_hdf5,
    write_minari,
)

EPISODES = make_episodes([9, 7, 12, 8, 10, 6], observation_dim=3, action_dim=1)
PLAIN = [d4rl_arrays([episode], ["user"]) for episode in EPISODES]
TO_STORE = pytest.mark.parametrize("container", FLAT)


@pytest.fixture
def store(container, tmp_path):
    return lambda arrays: FLAT[container](tmp_path / "log", arrays)


def with_advised_key(source, cause, columns=None):
    """Load with the first key that the refusal names."""
    with pytest.raises(UserError, match=cause) as refusal:
        load_trajectories(source, columns)
    key, value = re.search(r"columns\.(\w+)=(\w+)", str(refusal.value)).groups()
    return load_trajectories(source, (columns or {}) | {key: value})


def extended(piece, count, **values):
    """With `count` more rows, which hold zeros or `values`."""
    more = {k: np.zeros((count, *a.shape[1:]), a.dtype) + values.get(k, False) for k, a in piece.items()}
    return joined([piece, {key: array.astype(piece[key].dtype) for key, array in more.items()}])


def without(arrays, *names):
    return {name: array for name, array in arrays.items() if name not in names}


def numbered(pieces):
    return joined([piece | {"episode": np.full(len(piece["rewards"]), n)} for n, piece in enumerate(pieces)])


def vector_buffer(envs):
    """[steps, envs, ...]. Each of the two environments plays 26 steps."""
    order = [[0, 1, 4], [2, 3, 5]] if envs == 2 else [range(6)]
    streams = [joined([PLAIN[index] for index in own]) for own in order]
    arrays = {name: np.stack([stream[name] for stream in streams], axis=1) for name in streams[0]}
    return arrays, [EPISODES[index] for own in order for index in own]


def test_a_buffer_of_one_environment_needs_no_key():
    arrays, played = vector_buffer(1)
    assert_holds(load_trajectories(arrays, OWN_FINALS), played, owners=False)


def test_a_buffer_of_several_environments():
    arrays, played = vector_buffer(2)
    assert_holds(with_advised_key(arrays, "order of the axes", OWN_FINALS), played, owners=False)
    turned = {name: array.swapaxes(0, 1) for name, array in arrays.items()} | {"user": ["ann", "bo"]}
    assert load_trajectories(turned, {"axes": "envs_steps"}).owners.tolist() == [0, 0, 0, 1, 1, 1]


def test_an_unfinished_episode_does_not_run_into_the_next_environment():
    arrays = {name: array[:-2] for name, array in vector_buffer(2)[0].items()}
    assert load_trajectories(arrays, {"axes": "steps_envs"}).lengths.tolist() == [9, 7, 8, 12, 8, 4]


def test_a_buffer_without_flags_or_next_observations_is_not_taken_for_episodes():
    walks = np.random.default_rng(0).normal(size=(100, 4, 2)).cumsum(axis=0) + 50 * np.arange(4)[:, None]
    with pytest.raises(UserError, match="order of the axes"):
        load_trajectories({"obs": walks, "actions": np.ones((100, 4, 1))})
    assert load_trajectories({"obs": walks.swapaxes(0, 1), "actions": np.ones((4, 100, 1))}).episodes == 4


@TO_STORE
def test_environments_that_take_turns_in_one_table(store):
    arrays, played = vector_buffer(2)
    source = store({name: array.reshape(-1, *array.shape[2:]) for name, array in arrays.items()})
    assert_holds(with_advised_key(source, "2 environments take turns", OWN_FINALS), played, owners=False)


def sticky(piece):
    if not piece["terminals"][-1]:
        return piece
    longer = extended(piece, 5, terminals=True, observations=1, actions=0.5)
    longer["timeouts"][-1] = True
    return longer


@TO_STORE
def test_flags_that_stay_set(store):
    pieces = [sticky(without(piece, "next_observations")) for piece in PLAIN]
    lengths = [len(episode) for episode in EPISODES]
    assert load_trajectories(store(numbered(pieces))).lengths.tolist() == lengths
    source = store(joined(pieces))
    data = with_advised_key(source, "terminal flags seem to stay set")
    assert (data.lengths.tolist(), data.terminated.sum()) == (lengths, 3)
    assert load_trajectories(source, {"after_end": "keep"}).lengths.tolist() == [9, 12, 12, 13, 10, 11]
    assert load_trajectories(source, {"after_end": "new"}).episodes == 6 + 15


@TO_STORE
def test_padding_after_the_end(store):
    pieces = [extended(piece, 14 - len(piece["rewards"])) for piece in PLAIN]
    assert_holds(load_trajectories(store(numbered(pieces))), EPISODES, stored_next=False, owners=False)
    assert_holds(with_advised_key(store(joined(pieces)), "padding", OWN_FINALS), EPISODES, owners=False)


@pytest.mark.parametrize("told_by", ["zeros", "nan", "lengths", "mask"])
def test_padding_of_stacked_episodes(told_by):
    filling = {"zeros": 0, "nan": np.nan}.get(told_by, 9)

    def stack(name, rows):
        arrays = [getattr(episode, name) for episode in EPISODES]
        widths = [[(0, rows - len(array))] + [(0, 0)] * (array.ndim - 1) for array in arrays]
        return np.stack([np.pad(a, w, constant_values=filling) for a, w in zip(arrays, widths, strict=True)])

    lengths = np.array([len(episode) for episode in EPISODES])
    arrays = {"states": stack("states", 13), "actions": stack("actions", 12), "rewards": stack("rewards", 12)}
    arrays["terminals"] = np.stack([np.pad(e.last(e.terminated), (0, 12 - len(e))) for e in EPISODES])
    arrays |= {told_by: {"lengths": lengths, "mask": np.arange(12) < lengths[:, None]}.get(told_by, 0)}
    data = with_advised_key(arrays, "padding") if told_by == "mask" else load_trajectories(arrays)
    assert_holds(data, EPISODES, owners=False)


@pytest.fixture(scope="module")
def autoreset_log():
    """What Gymnasium's own vector environment gives over four episodes of ten steps."""
    envs = gym.make_vec("Pendulum-v1", 1, "sync", max_episode_steps=10)
    observation, rows = envs.reset(seed=0)[0], []
    for action in np.random.default_rng(0).uniform(-2, 2, (43, 1, 1)).astype(np.float32):
        following, reward, terminated, truncated, _ = envs.step(action)
        rows.append((observation, action, reward, following, terminated, truncated))
        observation = following
    names = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
    return joined([dict(zip(names, row, strict=True)) for row in rows])


@TO_STORE
@pytest.mark.parametrize("omitted", [(), ("next_obs",)])
def test_reset_rows(store, omitted, autoreset_log):
    source = store(without(autoreset_log, *omitted))
    data, as_stored = (
        with_advised_key(source, "reset rows"),
        load_trajectories(source, {"reset_rows": "keep"}),
    )
    np.testing.assert_array_equal(data.observations, np.delete(autoreset_log["obs"], [10, 21, 32], axis=0))
    assert (data.lengths.tolist(), as_stored.lengths.tolist()) == ([10] * 4, [10, 11, 11, 11])
    assert (fingerprint(data), partitions(data)) == (fingerprint(as_stored), partitions(as_stored))
    assert fingerprint(load_trajectories(data)) == fingerprint(data)


def row_a_state(episode, filling, late):
    """T + 1 rows. The `late` fields are filled on the first row, and the others on the last."""
    arrays = {"observation": episode.states}
    for name, array in (("action", episode.actions), ("reward", episode.rewards)):
        widths = [(1, 0) if name in late else (0, 1)] + [(0, 0)] * (array.ndim - 1)
        arrays[name] = np.pad(array, widths, constant_values=filling)
    last = np.arange(len(episode) + 1) == len(episode)
    return arrays | {"is_first": last[::-1], "is_last": last, "is_terminal": last & episode.terminated}


@TO_STORE
@pytest.mark.parametrize("filling", [0, np.nan])
def test_the_last_row_of_rlds_holds_only_an_observation(store, filling):
    source = store(joined([row_a_state(episode, filling, ()) for episode in EPISODES]))
    assert_holds(data := load_trajectories(source), EPISODES, owners=False)
    if filling == 0:
        as_stored = load_trajectories(source, {"last_row": "step"})
        assert (as_stored.steps, fingerprint(as_stored)) == (data.steps + 6, fingerprint(data))


@TO_STORE
def test_a_first_row_with_a_dummy_action_and_reward(store):
    def log(filling, *late):
        return store(joined([row_a_state(episode, filling, late) for episode in EPISODES]))

    assert_holds(with_advised_key(log(0, "action", "reward"), "dummy action"), EPISODES, owners=False)
    assert_holds(load_trajectories(log(np.nan, "action", "reward")), EPISODES, owners=False)
    assert_holds(load_trajectories(log(np.nan, "reward")), EPISODES, owners=False)
    assert "first_row=dummy_reward" in load_trajectories(log(0, "reward")).warnings[0]
    assert_holds(load_trajectories(log(0, "reward"), {"first_row": "dummy_reward"}), EPISODES, owners=False)


def test_empty_cells_on_the_final_row_of_a_table(tmp_path):
    pieces = [without(row_a_state(episode, np.nan, ()), "is_first", "is_last") for episode in EPISODES]
    rows = rows_of(joined([p | {"episode": np.full(len(p["reward"]), n)} for n, p in enumerate(pieces)]))
    rows = [{name: "" if cell != cell else cell for name, cell in row.items()} for row in rows]
    assert_holds(load_trajectories(write_csv(tmp_path / "log.csv", rows)), EPISODES, owners=False)
    rows[12]["reward"] = ""
    with pytest.raises(UserError, match=r"'reward', row 13 \(line 14\) is empty"):
        load_trajectories(write_csv(tmp_path / "log.csv", rows))


def test_one_group_an_episode(tmp_path):
    episodes = make_episodes([3] * 11 + [5], observation_dim=3)
    with h5py.File(tmp_path / "demos.h5", "w") as file:
        for number, e in enumerate(episodes):
            group = file.create_group(f"data/demo_{number}")
            group.update({"obs/a": e.states[:, :2], "obs/b": e.states[:, 2], "actions": e.actions})
            group.update({"rewards": e.rewards, "dones": e.last(e.terminated)})
            group.attrs["operator"] = f"person {e.user}"
        file["mask/train"] = np.arange(3)
    assert_holds(load_trajectories(tmp_path / "demos.h5", {"user": "operator"}), episodes)
    with h5py.File(tmp_path / "demos.h5", "a") as file:
        del file["data/demo_4/dones"]
    with pytest.raises(UserError, match=r"only one of .*demo_4.* has 'dones'"):
        load_trajectories(tmp_path / "demos.h5", {"user": "operator"})


def test_d3rlpy_2_with_tuples_and_owners(tmp_path):
    arrays = {"num_episodes": len(EPISODES)}
    for i, e in enumerate(EPISODES):
        arrays |= {f"observations_{i}_0": e.states[:-1, :2], f"observations_{i}_1": e.states[:-1, 2:]}
        arrays |= {f"actions_{i}": e.actions, f"rewards_{i}": e.rewards, f"terminated_{i}": e.terminated}
        arrays[f"driver_{i}"] = f"d{e.user}"
    path = write_hdf5(tmp_path / "dump.h5", arrays)
    assert_holds(load_trajectories(path, {"user": "driver"}), EPISODES, stored_next=False)
    assert_holds(load_trajectories(path), EPISODES, stored_next=False)
    with pytest.raises(UserError, match=r"no array 'nobody', which columns\.user names"):
        load_trajectories(path, {"user": "nobody"})


@pytest.mark.parametrize("container", ["npz", "csv", "parquet", "mapping"])
def test_a_nul_in_a_name_does_not_split_an_episode(container, tmp_path):
    def load(*users):
        arrays = {"obs": np.arange(4.0), "action": np.full(4, 0.5), "episode": np.zeros(4, int)}
        names = np.array(users, object if container != "npz" else str)
        return load_trajectories(FLAT[container](tmp_path / "log", arrays | {"user": names}))

    for users in (["a\0b"] * 4, ["ann", "ann\0", "\0ann", "ann"], ["ann", "ann", "a\0nn", "ann"]):
        try:
            assert load(*users).lengths.tolist() == [4]
        except UserError as error:
            message = str(error)
        else:
            continue
        assert "NUL" in message or (users[2] == "a\0nn" and "spell them alike" in message)


def test_minari_settings_are_numbers_only(tmp_path):
    path = write_minari(tmp_path / "set", EPISODES, env="Pendulum-v1")
    assert (load_trajectories(path).env_settings, load_trajectories(path).reference_returns) == ({}, None)
    metadata = json.loads((path / "data/metadata.json").read_text())
    kwargs = {"g": 3.7, "range": [0, 1], "xml_file": "/x.xml", "id": 1, "render_mode": "human"}
    spec = json.loads(metadata["env_spec"]) | {"kwargs": kwargs, "max_episode_steps": 12}
    spec["additional_wrappers"] = [{"name": "ClipAction"}]
    metadata |= {"env_spec": json.dumps(spec), "ref_min_score": -9, "ref_max_score": 1}
    (path / "data/metadata.json").write_text(json.dumps(metadata))
    data = load_trajectories(path)
    assert data.env_settings == {"g": 3.7, "range": [0, 1], "max_episode_steps": 12}
    assert data.reference_returns == (-9, 1)
    assert "without 'xml_file', 'id', 'the wrapper ClipAction'" in data.warnings[0]


@pytest.mark.parametrize("filling", [{"mode": "edge"}, {"constant_values": -1}])
@pytest.mark.parametrize("marked_by", ["flags", "numbers"])
def test_padding_that_is_not_zero(filling, marked_by):
    def padded(name, array):
        widths = [(0, 12 - len(array))] + [(0, 0)] * (array.ndim - 1)
        return np.pad(array, widths, **({} if array.dtype == bool else filling))

    pieces = [piece | {"real": np.ones(len(piece["rewards"]), bool)} for piece in PLAIN]
    pieces = [{name: padded(name, array) for name, array in piece.items()} for piece in pieces]
    log = joined(pieces) if marked_by == "flags" else without(numbered(pieces), "terminals", "timeouts")
    with pytest.raises(UserError, match=r"padding.*12 rows long.*columns\.valid"):
        load_trajectories(log)
    assert load_trajectories(log, {"valid": "real"}).lengths.tolist() == list(map(len, EPISODES))


def test_reset_rows_among_sparse_rewards(autoreset_log):
    log = without(autoreset_log, "next_obs") | {"reward": autoreset_log["truncated"] * 1.0}
    with pytest.raises(UserError, match="reset rows"):
        load_trajectories(log)


def test_final_rows_filled_with_zeros_get_a_warning():
    log = without(joined([row_a_state(episode, 0, ()) for episode in EPISODES]), "is_last")
    assert "last_row=observation" in load_trajectories(log).warnings[0]
    assert_holds(load_trajectories(log, {"last_row": "observation"}), EPISODES, owners=False)


@TO_STORE
def test_times_as_text_are_ordered_as_times(store):
    days = np.array(["01/02/2025", "31/01/2025", "02/02/2025"])
    source = store(
        {"obs": np.array([2.0, 1, 3]), "action": np.full(3, 0.5), "episode": np.zeros(3, int), "step": days}
    )
    with pytest.raises(UserError, match="date_format"):
        load_trajectories(source)
    assert load_trajectories(source, date_format="%d/%m/%Y").observations[:, 0].tolist() == [1, 2, 3]
