import gzip
import random
import re

import pytest

from pdmbrl.common.errors import UserError
from pdmbrl.data.tables.table import open_table
from pdmbrl.data.trajectories.load import load_trajectories
from tests.data.made import OWN_FINALS, assert_holds, make_episodes, table_rows, write_csv, write_parquet

EPISODES = make_episodes()


def edited(rows, index, **cells):
    return [row | cells if number == index else row for number, row in enumerate(rows)]


def without(rows, *names):
    return [{key: value for key, value in row.items() if key not in names} for row in rows]


def european(text):
    return text.replace(",", ";").replace(".", ",")


def header_changed(change):
    return lambda text: change(text.partition("\n")[0]) + "\n" + text.partition("\n")[2]


SAVED_AS = {
    "semicolons and decimal commas": european,
    "tabs and decimal commas": lambda text: european(text).replace(";", "\t"),
    "quoted decimal commas": lambda text: re.sub(r"(?m)^|$", '"', european(text.strip()).replace(";", '","')),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "windows-1252": lambda text: text.replace("person", "José").encode("cp1252"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "upper case": header_changed(str.upper),
    "spaces in names": header_changed(lambda header: header.replace("_", " ").title()),
    "brackets in names": header_changed(lambda header: re.sub(r"_(\d+)", r"[\1]", header)),
    "spaces around cells": lambda text: text.replace(",", " , "),
    "blank rows": lambda text: text.replace("\n", "\n\n  \n" + "," * 31 + "\n", 3),
    "title": lambda text: "Pump log, May; by step\n\n" + text,
    "padded title": lambda text: "Episode" + "," * 31 + "\n" + text,
    "separator line": lambda text: "sep=;\n" + european(text),
    "comment": lambda text: text + "# end of log\n",
    "trailing delimiter": lambda text: text.replace("\n", ",\n"),
    "no final line break": str.strip,
    "repeated header": lambda text: text + text.partition("\n")[0],
    "TRUE": lambda text: text.replace("True", "TRUE").replace("False", "FALSE"),
    "yes": lambda text: text.replace("True", "yes").replace("False", "No"),
    "1.0": lambda text: text.replace("True", "1.0").replace("False", "0"),
    "typographic minus": lambda text: text.replace(",-", ",\u2212"),
    "numpy.savetxt": lambda text: "# " + text.replace("person ", "").replace(",", " "),
}


@pytest.mark.parametrize("style", SAVED_AS)
def test_tables_as_people_save_them(style, tmp_path):
    path = write_csv(tmp_path / "log.csv", table_rows(EPISODES))
    content = SAVED_AS[style](path.read_text(encoding="utf-8"))
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    assert_holds(load_trajectories(path, OWN_FINALS), EPISODES)


def test_utf_16_without_its_mark_needs_the_key(tmp_path):
    path = write_csv(tmp_path / "log.csv", table_rows(EPISODES))
    path.write_bytes(path.read_text(encoding="utf-8").encode("utf-16-be"))
    with pytest.raises(UserError, match=r"without a byte-order mark.*encoding="):
        load_trajectories(path)
    assert_holds(load_trajectories(path, OWN_FINALS, encoding="utf-16-be"), EPISODES)


def test_a_record_cannot_turn_a_hardly_known_header_and_its_rows_into_titles(tmp_path):
    path = tmp_path / "log.txt"
    path.write_text("obs action episode a b c d\n0.5 0.5 1 0 0 0 0\n0.6 0.5 1 0 0 0 0\n")
    assert load_trajectories(path).steps == 2
    path.write_text(path.read_text() + "obs,action,episode\n0.9,0.9,2\n0.8,0.9,2\n")
    with pytest.raises(UserError, match="lines 1 and 4 could each be the header"):
        load_trajectories(path)


@pytest.mark.parametrize("write", [write_csv, write_parquet])
def test_rows_and_columns_in_any_order(write, tmp_path):
    episodes = make_episodes([12] + [2] * 11)
    rows = [dict(sorted(row.items())) for row in table_rows(episodes)]  # obs_10 comes before obs_2
    random.Random(0).shuffle(rows)
    assert_holds(load_trajectories(write(tmp_path / "log", rows), OWN_FINALS), episodes)


@pytest.mark.parametrize("write", [write_csv, write_parquet])
def test_a_cell_may_hold_a_list(write, tmp_path):
    rows = table_rows(EPISODES)
    rows = [{"obs": [row.pop(f"obs_{i}") for i in range(12)]} | row for row in rows]
    assert_holds(load_trajectories(write(tmp_path / "log", rows), OWN_FINALS), EPISODES)


@pytest.mark.parametrize("missing", [("step",), ("episode",), ("episode", "step")])
def test_any_one_kind_of_boundary_is_enough(missing, tmp_path):
    rows = without(table_rows(EPISODES), *missing)
    assert_holds(load_trajectories(write_csv(tmp_path / "log.csv", rows), OWN_FINALS), EPISODES)


def test_other_names_work_through_a_mapping(tmp_path):
    path = tmp_path / "trips.csv"
    path.write_text(
        "Fleet export\ntrip,time,driver,gap,speed,pedal,note\n"
        'b,2024-05-01 09:00:01,ann,4,40,0.4,"two\nlines"\n'
        "a,2024-05-01 08:00:00,bob,1,10,0.1,\nb,2024-05-01 09:00:00,ann,3,30,0.3,\n"
    )
    columns = {"episode": "trip", "step": "time", "observations": "speed,gap", "action": "ped*"}
    data = load_trajectories(path, columns | {"user": "none"})
    assert data.observations.tolist() == [[10, 1], [30, 3], [40, 4]]
    assert (data.offsets.tolist(), data.rewards, data.owners) == ([0, 1, 3], None, None)
    assert "'driver'" in data.warnings[0]
    assert load_trajectories(path, columns).owners.tolist() == [0, 1]


def test_episode_numbers_may_start_afresh_for_each_owner(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text(
        "user,episode,step,obs,action\na,0,0,1,.5\na,0,1,2,.5\nb,0,0,3,.5\nb,0,1,4,.5\nb,1,0,5,.5\n"
    )
    data = load_trajectories(path)
    assert (data.offsets.tolist(), data.owners.tolist()) == ([0, 2, 4, 5], [0, 1, 1])


def test_named_columns_pair_with_their_successors_and_others_are_left_out(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("timestamp,node,episode,obs_x,obs_v,next_obs_v,next_obs_x,action\nnoon,n1,0,1,2,4,3,.5\n")
    data = load_trajectories(path, OWN_FINALS)
    assert (data.observations.tolist(), data.next_observations.tolist()) == ([[1, 2]], [[3, 4]])
    assert "Not used: 'timestamp', 'node'" in data.warnings[0]


def test_missing_rows_are_reported(tmp_path):
    rows = table_rows(EPISODES)
    (warning,) = load_trajectories(write_csv(tmp_path / "log.csv", rows[:1] + rows[2:])).warnings
    assert "first at row 2 (line 3)" in warning


ROWS = table_rows(EPISODES)
SHUFFLED = random.Random(0).sample(ROWS, len(ROWS))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (edited(ROWS, 6, action_0="NaN"), r"'action_0', row 7 \(line 8\) holds NaN"),
        (edited(ROWS, 6, reward=""), r"'reward', row 7 \(line 8\) is empty"),
        (edited(ROWS, 6, action_1="#DIV/0!"), r"'action_1', row 7 \(line 8\) holds '#DIV/0!'"),
        (edited(ROWS, 6, obs_0="1e300"), r"'obs_0', row 7 .* too large"),
        (edited(ROWS, 6, obs_0="1,234"), r"'obs_0', row 7 .* decimal or group thousands"),
        (edited(ROWS, 6, truncated="maybe"), r"'truncated', row 7 .* neither true nor false"),
        (edited(ROWS, 6, terminated=True), r"'terminated' is set at row 7 .* goes on"),
        (edited(ROWS, 6, user=""), r"'user', row 7 .* is empty"),
        (edited(ROWS, 6, user="Person 2"), r"'user', row 7 .* spell them alike"),
        (edited(ROWS, 6, user="someone else"), r"'user', row 7 .* changes inside an episode"),
        (edited(ROWS, 6, step=0), r"'step', row 7 .* repeats a step"),
        (without(SHUFFLED, "step"), r"'episode', row \d+ .* add a 'step' column"),
        (without(SHUFFLED, "episode"), r"'step', row \d+ .* which 'episode'"),
        (without(ROWS, "obs_4"), "obs_4 is missing"),
        (without(ROWS, "next_obs_11"), "next_obs of 11 values, where 12"),
        (without(ROWS, "action_0", "action_1"), "no column for the actions"),
        (without([{"usr": row["user"]} | row for row in ROWS], "user"), "'usr' looks like a misspelling"),
        ([{"Reward": 0} | row for row in ROWS], "could each be the reward"),
    ],
)
def test_a_bad_table_names_its_column_and_row(rows, message, tmp_path):
    path = write_csv(tmp_path / "log.csv", rows)
    with pytest.raises(UserError, match=f"log.csv.*{message}"):
        load_trajectories(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("episode,obs,action\n", "empty"),
        ("episode,obs,action\n\n0,1,.5\n0,2", "line 4 has 2 cells.* before 'action'"),
        ("episode,obs,action\n0,1,5,0,5\n", "line 2 has 5 cells"),
        ("title\nepisode,obs,action\n\n \n0,x,.5\n", r"row 1 \(line 5\) holds 'x'"),
        ('episode,obs,action,note\n0,1,.5,"open\n0,2,.5,\n', "quote opened on line 2"),
        ("episode;obs;action\n0;1.234;0,5\n", "holds '1.234'.* thousands"),
    ],
)
def test_bad_text_names_its_line(text, message, tmp_path):
    (tmp_path / "log.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        load_trajectories(tmp_path / "log.csv")


def test_a_parquet_null_is_an_empty_cell(tmp_path):
    with pytest.raises(UserError, match=r"'action_1', row 3 .* is empty"):
        load_trajectories(write_parquet(tmp_path / "log.parquet", edited(ROWS, 2, action_1=None)))


def test_numbers_in_rarer_spellings(tmp_path):
    cells = {"1.234,5": 1234.5, "1 234,5": 1234.5, "1,234.5": 1234.5, "1.234.567": 1234567, "1,23": 1.23}
    cells |= {"+0,5": 0.5, "1,5E-03": 0.0015, "\uff11\uff12": 12}
    (tmp_path / "t.csv").write_text("x;y\n" + "".join(f"{cell};0\n" for cell in cells), encoding="utf-8")
    assert open_table(tmp_path / "t.csv").read().numbers("x").tolist() == list(cells.values())
