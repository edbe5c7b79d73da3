"""Blanks, names, outcomes and gaps in a table, as the reader and the schema take them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pdmbrl
from pdmbrl import UserError
from pdmbrl.data.trajectories.fingerprint import fingerprint
from pdmbrl.models.actions import action_coder
from pdmbrl.models.encoder import Encoder
from pdmbrl.stages.shared.coding import coded
from pdmbrl.tasks.schema import Column, Schema
from pdmbrl.tasks.spelling import spelling
from tests.made_tables import customer_rows, write_rows

NAN = np.nan
HEADER = ["episode", "step", "obs", "action", "won"]
CUSTOMERS = {
    "obs": "plan,usage,paperless",
    "categorical": "plan,offer",
    "action": "offer",
    "episode": "customer",
    "step": "month",
    "outcome": "renewed",
}


def read(tmp_path: Path, rows: list, **columns: str) -> pdmbrl.Trajectories:
    return pdmbrl.load_trajectories(write_rows(tmp_path / "log.csv", rows), columns)


def timed(*episodes: list[float]) -> list[list[object]]:
    rows = [
        [number, time, time + 1.5, 0.5 + time, ""] for number, times in enumerate(episodes) for time in times
    ]
    return [HEADER, *rows]


@pytest.mark.parametrize("blank", ["", " ", "NA", "n/a", "#N/A", "nan", "NULL", "?"])
def test_a_blank_observation_is_missing_however_it_is_spelt(tmp_path: Path, blank: str) -> None:
    data = read(tmp_path, [HEADER, [0, 0, 1.5, 0.1, ""], [0, 1, blank, 0.2, ""], [0, 2, 3.5, 0.3, ""]])
    np.testing.assert_array_equal(data.observations[:, 0], [1.5, NAN, 3.5])
    np.testing.assert_array_equal(data.next_observations[:2, 0], [NAN, 3.5])


@pytest.mark.parametrize(("column", "place"), [("action", 3), ("step", 1)])
def test_a_missing_action_or_time_names_its_row(tmp_path: Path, column: str, place: int) -> None:
    rows = timed([0, 1, 2, 3])
    rows[2][place] = ""
    with pytest.raises(UserError, match=rf"'{column}', row 2 \(line 3\) is empty"):
        read(tmp_path, rows)


def test_names_without_a_key_are_refused_with_that_key(tmp_path: Path) -> None:
    with pytest.raises(UserError, match=r"'plan'.*columns\.categorical"):
        read(tmp_path, customer_rows(5), **CUSTOMERS | {"categorical": "offer"})
    with pytest.raises(UserError, match=r"'offer'.*action_values"):
        read(tmp_path, customer_rows(5), **CUSTOMERS | {"categorical": "plan"})


@pytest.mark.parametrize("places", [[0], [1], [2], [0, 1, 2]])
def test_an_outcome_on_any_row_rewards_and_terminates_the_last(tmp_path: Path, places: list[int]) -> None:
    rows = timed([0, 1, 2], [0, 1])
    for place in places:
        rows[1 + place][4] = "yes"
    data = read(tmp_path, rows, outcome="won")
    assert data.rewards.tolist() == [0, 0, 1, 0, 0]
    assert data.terminated.tolist() == [False, False, True, False, False]


def test_two_outcomes_in_one_episode_are_refused(tmp_path: Path) -> None:
    rows = timed([0, 1, 2])
    rows[1][4], rows[3][4] = 0, 1
    with pytest.raises(UserError, match=r"'won', row 1 .* differs from another row"):
        read(tmp_path, rows, outcome="won")


def test_a_gap_breaks_the_transition_by_that_episodes_own_step(tmp_path: Path) -> None:
    hourly, slow, irregular = [0, 1, 2, 4, 5], [0, 4, 8, 12], [0, 1, 4, 11, 13, 30]
    data = read(tmp_path, timed(hourly, slow, irregular))
    assert (data.episodes, np.flatnonzero(data.gaps).tolist()) == (3, [2])
    assert np.flatnonzero(read(tmp_path, timed(hourly, slow), interval="1").gaps).tolist() == [2, 5, 6, 7]
    assert not read(tmp_path, timed(hourly), interval="none").gaps.any()
    with pytest.raises(UserError, match=r"no two rows that are columns\.interval apart"):
        read(tmp_path, timed(hourly), interval="1h")


def test_the_ledger_knows_a_table_in_any_format_order_and_spelling(tmp_path: Path) -> None:
    header, *rows = customer_rows(30)
    shouted = [[cell.upper() if place in (2, 5) else cell for place, cell in enumerate(row)] for row in rows]
    files = [read(tmp_path, [header, *each], **CUSTOMERS) for each in (rows, rows[::-1], shouted)]
    frame = pdmbrl.load_trajectories(
        pd.read_csv(tmp_path / "log.csv", keep_default_na=False, na_values=[""]), CUSTOMERS
    )
    assert len({fingerprint(data) for data in (*files, frame)}) == 1
    numbers = timed([0, 1, 2])
    assert fingerprint(read(tmp_path, numbers, categorical="obs,action")) == fingerprint(
        read(tmp_path, numbers)
    )


def test_one_customer_never_changes_how_another_is_coded(tmp_path: Path) -> None:
    header, *rows = customer_rows(20)
    stranger = [["a", month, "AAA", "", "no", "call", 1] for month in (0, 7, 14)]
    plan, offer = (
        Column(name="plan").with_values(["Gold", "Basic"]),
        Column(name="offer").with_values(["none", "email", "call", "gift"]),
    )
    schema = Schema(
        observations=(plan, Column(name="usage"), Column(name="paperless")), actions=(offer,), history=2
    )
    encoder = Encoder(schema, action_coder([0], [3], schema))
    alone, beside = (
        coded(read(tmp_path, [header, *more, *rows], **CUSTOMERS), encoder) for more in ([], stranger)
    )
    for name in ("observations", "actions", "rewards", "next_observations", "has_next"):
        np.testing.assert_array_equal(getattr(alone, name), getattr(beside, name)[3:])
    assert alone.observations[:, 0].tolist() == [{"Gold": 0, "Basic": 1, "Trial": -1}[row[2]] for row in rows]


def test_a_history_holds_the_values_last_seen_and_restarts_at_a_gap(tmp_path: Path) -> None:
    rows = timed([0, 1, 2, 4, 5])
    rows[2][2] = ""
    schema = Schema.of_numbers(1, 1).changed(history=2)
    states = coded(read(tmp_path, rows), Encoder(schema, action_coder([0], [8], schema))).observations
    assert states.tolist() == [
        [1.5, 1.5, 4],
        [1.5, 1.5, 0.5],
        [3.5, 1.5, 1.5],
        [5.5, 5.5, 4],
        [6.5, 5.5, 4.5],
    ]


@pytest.mark.parametrize("forms", [(1, "1", "1.0", "1,0", True, "TRUE", " +1 "), ("Gold  Plus", "gold plus")])
def test_spellings_of_one_value(forms: tuple) -> None:
    assert len(set(map(spelling, forms))) == 1
    assert spelling("123456789") != spelling("123456788")


def test_neither_a_key_nor_the_order_of_rows_changes_a_tables_ledger(tmp_path):
    def known_as(cells, **columns):
        rows = [["episode", "obs", "action"], *([cell, cell, 0.5] for cell in cells for _ in range(2))]
        rows = [rows[0], *([f"e{row[0]}", *row[1:]] for row in rows[1:])]
        return fingerprint(pdmbrl.load_trajectories(write_rows(tmp_path / "log.csv", rows), columns))

    assert known_as([1, "NA", 3]) == known_as([1, "NA", 3], categorical="obs")
    # These two names have one hash.
    names = ["sku9219", "sku22202", "other"]
    assert known_as(names, categorical="obs") == known_as([*names[1:], names[0]], categorical="obs")
