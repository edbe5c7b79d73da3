import dataclasses
import pickle

import h5py
import numpy as np
import pytest

from pdmbrl.common.errors import UserError
from pdmbrl.data.trajectories.checks import check_for_training, find_warnings
from pdmbrl.data.trajectories.load import load_trajectories
from pdmbrl.tasks.task import load_task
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


@pytest.fixture
def load(tmp_path):
    def load(arrays, columns=None, env=None, **attributes):
        return load_trajectories(write_hdf5(tmp_path / "log.h5", arrays, **attributes), columns, env=env)

    return load


def test_without_next_observations_no_transition_spans_two_episodes(load):
    assert_holds(load(d4rl_arrays(EPISODES, ["next_observations"])), EPISODES, stored_next=False)


def test_a_termination_wins_over_a_time_out(load):
    arrays = d4rl_arrays(EPISODES)
    arrays["timeouts"] |= arrays["terminals"]
    assert_holds(load(arrays, OWN_FINALS), EPISODES)


def test_done_with_a_time_out_is_no_termination(load):
    arrays = d4rl_arrays(EPISODES)
    arrays["dones"] = arrays.pop("terminals") | arrays["timeouts"]
    assert_holds(load(arrays, OWN_FINALS), EPISODES)


@pytest.mark.parametrize("key", ["episode_id", "episode_starts", "step", "episode_lengths"])
def test_other_ways_to_mark_episodes(key, load):
    lengths = [len(episode) for episode in EPISODES]
    steps = np.concatenate([np.arange(length) for length in lengths])
    marks = {"episode_id": np.repeat([7, 3, 9, 1], lengths), "episode_starts": steps == 0, "step": steps}
    arrays = d4rl_arrays(EPISODES, ["timeouts", "next_observations"]) | {key: marks.get(key, lengths)}
    assert_holds(load(arrays), EPISODES, stored_next=False)


def test_only_owners_are_cut_at_breaks_unasked(load):
    arrays = d4rl_arrays(EPISODES, ["timeouts", "user"])
    with pytest.raises(UserError, match=r"columns\.ends=breaks"):
        load(arrays)
    assert_holds(load(arrays, {"ends": "breaks"}), EPISODES, stored_next=False, owners=False)
    data = load(arrays | {"user": np.zeros(14)})
    assert data.lengths.tolist() == [4, 1, 6, 3]
    assert "2 episode ends were placed" in data.warnings[0]


def test_terminations_alone_end_episodes_only_where_a_missing_end_would_show(load):
    episodes = [dataclasses.replace(episode, terminated=True) for episode in EPISODES]
    arrays = d4rl_arrays(episodes, ["timeouts", "user"])
    assert load(arrays).lengths.tolist() == [4, 1, 6, 3]
    arrays["next_observations"] = np.roll(arrays["observations"], -1, axis=0)
    with pytest.raises(UserError, match=r"marks only terminations.*columns\.ends=marks"):
        load(arrays)
    assert load(arrays, {"ends": "marks"}).lengths.tolist() == [4, 1, 6, 3]


def test_time_outs_are_placed_at_a_stated_limit_and_never_guessed(load):
    episodes = make_episodes([200, 50, 200, 200, 30], 3, 1)
    arrays = d4rl_arrays(episodes, ["timeouts", "next_observations", "user"])
    with pytest.raises(UserError, match=r"columns\.episode_length=200"):
        load(arrays, env="Pendulum-v1")
    assert_holds(load(arrays, {"episode_length": "200"}), episodes, stored_next=False, owners=False)
    with pytest.raises(UserError, match="joined"):
        load(arrays)
    arrays["terminals"][:] = False
    with pytest.raises(UserError, match="does not say where its episodes end"):
        load(arrays)


def test_a_shuffled_buffer_is_not_taken_for_one_step_episodes(load):
    arrays = d4rl_arrays(make_episodes([40]), ["timeouts"])
    order = np.random.default_rng(0).permutation(40)
    with pytest.raises(UserError, match="look shuffled"):
        load({key: array[order] for key, array in arrays.items()})


def test_owners_may_be_text_under_infos_or_named_by_the_mapping(load):
    arrays = d4rl_arrays(EPISODES)
    names = np.array([f"zoë {9 - user}" for user in arrays.pop("user")], dtype=h5py.string_dtype())
    assert_holds(load(arrays | {"infos/user_id": names}), EPISODES, stored_next=False)
    assert_holds(load(arrays | {"infos/who": names}, {"user": "infos/who"}), EPISODES, stored_next=False)


def test_rewards_are_optional(load):
    assert load(d4rl_arrays(EPISODES, ["rewards"])).rewards is None


def with_value(key, index, value):
    arrays = d4rl_arrays(EPISODES)
    arrays[key] = arrays[key].astype(np.float64)
    arrays[key][index] = value
    return arrays


def renamed(old, new):
    return {new if key == old else key: array for key, array in d4rl_arrays(EPISODES).items()}


@pytest.mark.parametrize("write", [write_hdf5, write_npz])
@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (with_value("actions", (6, 1), np.nan), "'actions', row 6 .* NaN in column 1"),
        (with_value("rewards", 9, np.inf), "'rewards', row 9 .* inf"),
        (with_value("next_observations", (1, 0), 1e300), "'next_observations', row 1 .* float32"),
        (with_value("timeouts", 2, 0.5), "'timeouts', row 2 .* 0.5"),
        (with_value("user", 6, np.nan), "'user', row 6 .* NaN"),
        (with_value("user", 6, 99), "'user' changes inside an episode, at row 6"),
        (d4rl_arrays(EPISODES) | {"rewards": np.zeros(13)}, "'rewards' has 13 rows, .* 14"),
        (d4rl_arrays(EPISODES) | {"actions": np.zeros((13, 2))}, "'actions' has 13 rows, .* 14"),
        (d4rl_arrays(EPISODES) | {"observations": np.zeros((13, 12))}, "'observations' has 13 rows, .* 14"),
        (d4rl_arrays(EPISODES) | {"episode_lengths": [4, 4]}, "adds up to 8 steps"),
        ({key: array[:0] for key, array in d4rl_arrays(EPISODES).items()}, "is empty"),
        (d4rl_arrays(EPISODES, ["actions"]), "no array for the actions"),
        (renamed("observations", "obsevations"), "'obsevations' looks like a misspelling"),
        (renamed("timeouts", "timouts"), "'timouts' looks like a misspelling"),
    ],
)
def test_bad_arrays_name_their_field_and_row(write, arrays, message, tmp_path):
    with pytest.raises(UserError, match=f"log.*{message}"):
        load_trajectories(write(tmp_path / "log", arrays))


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "is empty"), (pickle.dumps([1]), "pickle"), (bytes(range(256)) * 9, "no known format")],
)
def test_files_that_hold_no_dataset(content, message, tmp_path):
    (tmp_path / "log.h5").write_bytes(content)
    with pytest.raises(UserError, match=f"log.h5 .*{message}"):
        load_trajectories(tmp_path / "log.h5")


def test_a_pickled_member_is_never_opened(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "opened").mkdir, ()

    arrays = d4rl_arrays(EPISODES) | {"user": np.array([Trap()] * 14)}
    with pytest.raises(UserError, match="'user' is pickled"):
        load_trajectories(write_npz(tmp_path / "log.npz", arrays))
    assert not (tmp_path / "opened").exists()


def test_mistakes_in_the_name_or_the_mapping(load, tmp_path):
    with pytest.raises(UserError, match=r"columns\.usre is not a role"):
        load(d4rl_arrays(EPISODES), {"usre": "user"})
    with pytest.raises(UserError, match="no array 'patient'"):
        load(d4rl_arrays(EPISODES), {"user": "patient"})
    with pytest.raises(UserError, match=r"Did you mean .*log\.h5"):
        load_trajectories(tmp_path / "logs.h5")


def test_a_huge_dataset_is_refused_from_its_header(tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        for key in ("observations", "actions"):
            file.create_dataset(key, (10**11, 3), np.float32, chunks=(10, 3))
    with pytest.raises(UserError, match=r"too large.* 8 GiB"):
        load_trajectories(tmp_path / "huge.h5")


@pytest.mark.parametrize("format", WRITERS)
def test_every_reader_keeps_to_the_limit(format, tmp_path, monkeypatch):
    monkeypatch.setenv("PDMBRL_MAX_DATASET_GIB", "1e-6")
    with pytest.raises(UserError, match="too large"):
        load_trajectories(WRITERS[format](tmp_path / "log", EPISODES))


def test_clean_data_draws_no_warning():
    assert find_warnings(load_trajectories("demo"), load_task("Pendulum-v1")) == []


def test_one_end_that_the_time_outs_miss_needs_a_key(load):
    arrays = d4rl_arrays(make_episodes([30, 30, 20, 10]), ["user"])
    arrays["timeouts"] = np.isin(np.arange(90), [59, 79, 89])
    arrays["terminals"][:] = False
    with pytest.raises(UserError, match=r"break off.*columns\.ends=breaks.*columns\.ends=marks"):
        load(arrays)
    assert load(arrays, {"ends": "breaks"}).lengths.tolist() == [30, 30, 20, 10]
    assert load(arrays, {"ends": "marks"}).lengths.tolist() == [60, 20, 10]


@pytest.mark.parametrize("omitted", [[], ["next_observations"]])
def test_a_missing_boundary_shows_as_a_jump(omitted, load):
    episodes = make_episodes([300, 300, 200])
    episodes[1].states += 1000
    arrays = d4rl_arrays(episodes, ["user", *omitted])
    arrays["timeouts"][299] = False
    (warning,) = find_warnings(load(arrays, {"ends": "marks"}), None)
    assert "jump inside an episode in 1 of 800 steps, first at step 299 of episode 0" in warning


def test_warnings_about_actions_time_limits_and_versions(load):
    demo = load_trajectories("demo-5")
    ends = np.arange(1000) % 200 == 199
    demo.actions[403] = 2.5
    data = load({"obs": demo.observations, "actions": demo.actions, "dones": ends}, env_id="Pendulum-v0")
    assert data.env_id == "Pendulum-v1"
    version, bounds, limit = find_warnings(data, load_task(data.env_id))
    assert "from Pendulum-v0, and Pendulum-v1 is used" in version
    assert "out of bounds (-2 to 2) in 1 of 1,000 steps, first at step 3 of episode 2" in bounds
    assert "time limit seems to be stored as a termination" in limit
    assert "All 5 episodes of 200 steps" in find_warnings(data, None)[-1]


def test_training_refuses_a_wrong_environment(load):
    with pytest.raises(UserError, match=r"observations have 12 values .* Pendulum-v1 have 3"):
        check_for_training(load(d4rl_arrays(EPISODES)), load_task("Pendulum-v1"))
    lookalike = dataclasses.replace(load_task("Pendulum-v1"), env_id="Other-v0")
    with pytest.raises(UserError, match="recorded in the environment Pendulum-v1, not Other-v0"):
        check_for_training(load_trajectories("demo-2"), lookalike)
