"""Pairs of logs that differ in one unit, and logs whose flags leave their units open."""

from datetime import date

import h5py
import numpy as np
import pandas as pd
import pytest

from pdmbrl import RewardConfig, UserError, load_trajectories
from pdmbrl.data.preferences.load import load_preferences
from pdmbrl.data.tables.typed_cells import text_column
from pdmbrl.stages.shared.category_values import distinct, spellings_of


def decisions(count):
    rng = np.random.default_rng(0)
    return pd.DataFrame({"episode": range(count), "obs": rng.random(count), "action": rng.random(count)})


def flagged_log():
    """Forty episodes of five steps. `dones` is set only on every second one."""
    rng = np.random.default_rng(0)
    states = rng.random((40, 6, 3))
    return {
        "observations": states[:, :-1].reshape(-1, 3),
        "next_observations": states[:, 1:].reshape(-1, 3),
        "actions": rng.random((200, 1)),
        "dones": np.arange(200) % 10 == 9,
    }


def test_the_number_of_decisions_does_not_decide_whether_they_terminate():
    assert load_trajectories(decisions(20)).terminated.all()
    for neighbour in (decisions(19), pd.concat([decisions(20), decisions(2).assign(episode=-1)])):
        with pytest.raises(UserError, match=r"every episode is one row.*columns\.terminated=none"):
            load_trajectories(neighbour)


def test_a_longer_episode_does_not_decide_whether_other_rows_are_padding():
    table, longer = decisions(30).assign(done=1), decisions(2).assign(episode=99, done=[0, 1])
    table.loc[:9, ["obs", "action"]] = 0
    without, with_it = (
        load_trajectories(t, {"after_end": "drop"}) for t in (table, pd.concat([table, longer]))
    )
    np.testing.assert_array_equal(with_it.observations[:-2], without.observations)


def test_another_spelling_of_zero_does_not_turn_padding_into_steps():
    table = pd.DataFrame({"episode": np.arange(90) // 3, "obs": [1, 2, 0] * 30, "action": list("110") * 30})
    odd = pd.DataFrame({"episode": [-1], "obs": [1], "action": ["0.00"]})
    keys = {"after_end": "drop", "categorical": "action"}
    assert [load_trajectories(t, keys).steps for t in (table, pd.concat([odd, table]))] == [60, 61]


@pytest.mark.parametrize("odd", [None, "NA"])
def test_one_gap_in_memory_does_not_change_the_released_space(odd):
    whole, gapped = (
        load_trajectories(
            {
                "observations": {"speed": [first] + [0.5] * 5, "place": np.ones((6, 2))},
                "actions": np.linspace(0.1, 1, 6),
                "episode": [0, 0, 0, 1, 1, 1],
            }
        )
        for first in (1.0, odd)
    )
    assert whole.observation_space is not None
    assert gapped.observation_space == whole.observation_space


@pytest.mark.parametrize("value", [1 / 3, float(np.float32(0.1))])
def test_one_cell_of_another_type_does_not_respell_a_category(value):
    def spelt(first):
        columns = dict(decisions(30), obs=[first] + [value] * 29, done=[1] * 30)
        data = load_trajectories(columns, {"categorical": "obs"})
        return distinct(data.observations[1:, 0], spellings_of(data)[0][0])[0]

    assert spelt(1.0) == spelt(None) == spelt("high")


def test_one_gap_in_memory_does_not_blank_the_rest_of_another_units_vector():
    columns = {"obs_a": np.array([[1, np.nan]] * 4), "action": [0.5] * 4, "episode": [0, 0, 1, 1]}
    assert (load_trajectories(columns | {"obs_b": [1.0] * 4}).observations[:, 0] == 1).all()
    with pytest.raises(UserError, match="partly NaN"):
        load_trajectories(columns | {"obs_b": [None, 1.0, 1.0, 1.0]})


def test_observations_that_break_off_between_flags_need_a_key():
    log, shuffled = flagged_log(), np.random.default_rng(0).permutation(200)
    for rows in (slice(None), shuffled):
        with pytest.raises(UserError, match=r"shuffled.*columns\.ends=breaks.*columns\.ends=marks"):
            load_trajectories({name: array[rows] for name, array in log.items()})
    timed = {name: array[shuffled] for name, array in (log | {"timeouts": np.arange(200) % 10 == 4}).items()}
    with pytest.raises(UserError, match="shuffled"):
        load_trajectories(timed)
    assert [load_trajectories(log, {"ends": rule}).episodes for rule in ("breaks", "marks")] == [40, 20]


def test_done_that_skips_time_outs_needs_a_key():
    rng = np.random.default_rng(0)
    log = {"observations": rng.random((450, 3)).cumsum(0), "actions": rng.random((450, 1))}
    log["dones"] = np.arange(450) == 49
    with pytest.raises(UserError, match=r"columns\.terminated=dones columns\.episode_length=200"):
        load_trajectories(log, env="Pendulum-v1")
    data = load_trajectories(log, {"terminated": "dones", "episode_length": 200}, env="Pendulum-v1")
    assert data.offsets.tolist() == [0, 50, 250, 450]


@pytest.mark.parametrize("rules", ["lenient", "earlier"])
def test_no_key_takes_private_data_at_its_word(tmp_path, rules):
    with pytest.raises(UserError, match=r"no key columns\.rules"):
        load_trajectories(decisions(30), {"rules": rules})
    (path := tmp_path / "votes.csv").write_text("winner,loser\na,b\n")
    with pytest.raises(UserError, match=r"no key columns\.rules"):
        load_preferences(RewardConfig(preferences=str(path), columns={"rules": rules}))


def test_one_owner_does_not_decide_whether_a_few_others_terminate():
    table = decisions(40).assign(user=np.minimum(range(40), 5))
    assert not load_trajectories(table[:5]).terminated.any()
    with pytest.raises(UserError, match="too few to tell"):
        load_trajectories(table)


def test_one_demonstration_does_not_decide_which_observations_the_others_have(tmp_path):
    with h5py.File(path := tmp_path / "demos.hdf5", "w") as file:
        for number in (1, 2):
            file[f"data/demo_{number}/obs/grid"] = np.ones((3, 2, 2, 1))
            file[f"data/demo_{number}/obs/speed"] = file[f"data/demo_{number}/actions"] = np.ones((3, 1))
    assert load_trajectories(path).observation_dim == 5
    with h5py.File(path, "a") as file:
        file.copy("data/demo_1", "data/demo_0")
        file["data/demo_0/states"] = np.ones((3, 4))
    with pytest.raises(UserError, match="same fields"):
        load_trajectories(path)


def test_one_word_does_not_respell_the_dates_of_a_workbook():
    days = [date(2025, 1, 31), date(2025, 2, 1)]
    assert text_column(days, "%d/%m/%Y").to_pylist() == ["31/01/2025", "01/02/2025"]
    with pytest.raises(UserError, match="both stored dates and text"):
        text_column([*days, "unknown"], "%d/%m/%Y")


@pytest.mark.parametrize("grouped", ["1,234,567", "1,234.5"])
def test_a_comma_that_groups_elsewhere_leaves_a_thousand_open(tmp_path, grouped):
    (path := tmp_path / "log.csv").write_text(f"episode;obs;action\n1;1,000;0,5\n1;{grouped};0,5\n")
    with pytest.raises(UserError, match=r"columns\.decimal"):
        load_trajectories(path)
