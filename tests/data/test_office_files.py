"""Workbooks and the files of statistics packages give what the clean CSV gives. Other formats are named."""

import bz2
import gzip
import lzma
import pickle
import sqlite3
import sys
import tarfile
import zipfile
from contextlib import closing
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import scipy.io
import xlsxwriter

from pdmbrl import RewardConfig, UserError, load_preferences, load_trajectories
from pdmbrl.data.preferences.exchanges import read_exchanges

LOG = pd.DataFrame(
    {
        "user": [900_000_000_000_001.0] * 3 + [900_000_000_000_002.0] * 3,
        "episode": [1.0, 1, 1, 2, 2, 2],
        "step": [datetime(2025, 2, 1) + timedelta(hours=12 * n) for n in (1, 0, 2, 3, 4, 5)],
        "obs_rate": [1.234, 2.5, np.nan, 4, 1e-7, 6],
        "obs_ward": ["icu", "general", None, "icu", "icu", "general"],
        "action": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6],
        "reward": [1.0, 2, 1, 3, 1, 2],
        "terminal": [0.0, 0, 1, 0, 0, 1],
    }
)
KEYS = {"categorical": "obs_ward"}
VOTES = pd.DataFrame({"winner": ["elm", "oak"], "loser": ["oak", "Ærø"], "user": [7.0, 8.0]})


def rows_of(frame):
    return [list(frame), *frame.astype(object).where(frame.notna(), None).to_numpy().tolist()]


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return path


WRITERS = {
    "xlsx": lambda frame, path: write_workbook(path, log=rows_of(frame)),
    "dta": pyreadstat.write_dta,
    "old_dta": lambda frame, path: frame.to_stata(path, write_index=False, version=114),
    "sav": pyreadstat.write_sav,
    "zsav": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    "xpt": pyreadstat.write_xport,
}


def content(data):
    arrays = (data.observations, data.actions, data.rewards, data.terminated, data.offsets, data.owners)
    return [np.nan_to_num(array, nan=-99).tolist() for array in arrays]


@pytest.fixture
def clean(tmp_path):
    LOG.to_csv(tmp_path / "clean.csv", index=False)
    return content(load_trajectories(tmp_path / "clean.csv", KEYS))


@pytest.mark.parametrize("form", WRITERS)
def test_each_format_gives_what_the_csv_gives(form, clean, tmp_path):
    WRITERS[form](LOG, path := tmp_path / "log")
    assert content(load_trajectories(path, KEYS)) == clean
    WRITERS[form](VOTES, path)
    pairs = load_preferences(RewardConfig(str(path)))
    assert [side.tolist() for side in pairs.sides()] == [["oak", "Ærø"], ["elm", "oak"]]
    WRITERS[form](pd.DataFrame({"prompt": ["Why?"]}), path)
    assert read_exchanges(path).rows == [{"prompt": "Why?"}]


@pytest.mark.parametrize("form", WRITERS)
def test_a_truncated_file_is_refused(form, tmp_path):
    WRITERS[form](LOG, path := tmp_path / "log")
    path.write_bytes(path.read_bytes()[: -200 if "dta" in form else -45])
    with pytest.raises(UserError, match="export it again"):
        load_trajectories(path, KEYS)


def test_titles_notes_and_cells_stored_as_text_change_nothing(clean, tmp_path):
    header, *rows = rows_of(LOG)
    rows[0][0], rows[1][5], rows[2][3], rows[2][7] = "900000000000001", "0,2", "#N/A", True
    rows = [[], ["Ward log"], [], header, *rows[:2], [], header, *rows[2:], [], [" "]]
    path = write_workbook(tmp_path / "log.xlsx", notes=[["About"]], log=[[None, *row] for row in rows])
    assert content(load_trajectories(path, KEYS)) == clean
    rows[4][6] = "lots"
    with pytest.raises(UserError, match=r"'reward', row 1 \(line 5\) holds 'lots'"):
        load_trajectories(write_workbook(path, log=rows), KEYS)


def test_stored_dates_pass_any_date_format(clean, tmp_path):
    path = write_workbook(tmp_path / "log.xlsx", log=rows_of(LOG))
    assert content(load_trajectories(path, KEYS, date_format="%d/%m/%Y %H:%M")) == clean


@pytest.mark.parametrize("first_row", [0, 1])
def test_two_sheets_of_rows_need_a_key(first_row, clean, tmp_path):
    path = write_workbook(tmp_path / "log.xlsx", March=rows_of(LOG[:3])[first_row:], All=rows_of(LOG))
    with pytest.raises(UserError, match=r"'March', 'All'.*columns\.sheet"):
        load_trajectories(path, KEYS)
    with pytest.raises(UserError, match="no sheet 'April'"):
        load_trajectories(path, KEYS | {"sheet": "April"})
    assert content(load_trajectories(path, KEYS | {"sheet": "all"})) == clean


def test_a_sheet_of_preferences_can_be_chosen(tmp_path):
    path = write_workbook(tmp_path / "votes.xlsx", pilot=rows_of(VOTES[:1]), main=rows_of(VOTES))
    assert len(load_preferences(RewardConfig(str(path), columns={"sheet": "main"})).labels) == 2


@pytest.mark.parametrize("write", [pyreadstat.write_dta, pyreadstat.write_sav])
def test_value_labels_are_read_unless_the_codes_are_asked_for(write, clean, tmp_path):
    coded = LOG.assign(obs_ward=LOG.obs_ward.map({"icu": 1, "general": 2}), terminal=2 - LOG.terminal)
    labels = {"obs_ward": {1: "icu", 2: "general"}, "terminal": {1: "Yes", 2: "No"}, "reward": {3: "best"}}
    write(coded, path := tmp_path / "log", variable_value_labels=labels)
    with pytest.raises(UserError, match=r"'best'.*columns\.codes=reward"):
        load_trajectories(path, KEYS)
    assert content(load_trajectories(path, KEYS | {"codes": "reward"})) == clean


def test_a_declared_missing_value_is_missing(clean, tmp_path):
    pyreadstat.write_sav(LOG.fillna({"obs_rate": 999}), tmp_path / "log", missing_ranges={"obs_rate": [999]})
    assert content(load_trajectories(tmp_path / "log", KEYS)) == clean


def test_single_precision_keeps_its_short_spelling(tmp_path):
    pd.DataFrame({"prompt": np.float32([0.1, 3])}).to_stata(tmp_path / "log", write_index=False)
    assert read_exchanges(tmp_path / "log").rows == [{"prompt": "0.1"}, {"prompt": "3"}]


@pytest.mark.parametrize("form", ["xlsx", "dta", "sav"])
def test_an_identifier_that_has_lost_digits_is_refused(form, tmp_path):
    WRITERS[form](LOG.assign(user=LOG.episode + 123456789012345678), tmp_path / "log")
    with pytest.raises(UserError, match="lost its last digits"):
        load_trajectories(tmp_path / "log", KEYS)


def test_a_workbook_past_a_limit_is_refused(tmp_path, monkeypatch):
    with xlsxwriter.Workbook(path := tmp_path / "log.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "obs")
        sheet.write("XFD1048576", "stray")
    with pytest.raises(UserError, match="far outside the table"):
        load_trajectories(path)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet2.xml", bytes(1 << 23))
    monkeypatch.setenv("PDMBRL_MAX_DATASET_GIB", "0.1")
    with pytest.raises(UserError, match="unpacks to"):
        load_trajectories(path)


@pytest.mark.parametrize(("form", "library"), [("xlsx", "python_calamine"), ("sav", "pyreadstat")])
def test_a_missing_library_names_the_extra(form, library, tmp_path, monkeypatch):
    WRITERS[form](LOG, tmp_path / "log")
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(UserError, match=r"pdmbrl\[formats\]"):
        load_trajectories(tmp_path / "log")


def write_database(path):
    with closing(sqlite3.connect(path)) as database:
        VOTES.to_sql("votes", database)


def write_zip(path, member):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(member, "obs,action\n")


def write_tar(path):
    with tarfile.open(path, "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("log.csv"))


OTHERS = {
    "SQLite": write_database,
    "ZIP": lambda path: write_zip(path, "log.csv"),
    "Word": lambda path: write_zip(path, "word/document.xml"),
    "tar": write_tar,
    "bzip2": lambda path: path.write_bytes(bz2.compress(b"obs")),
    "xz": lambda path: path.write_bytes(lzma.compress(b"obs")),
    "pickle": lambda path: path.write_bytes(gzip.compress(pickle.dumps(VOTES))),
    "MATLAB": lambda path: scipy.io.savemat(path, {"obs": [1]}, appendmat=False),
    "Feather": VOTES.to_feather,
    "HTML": VOTES.to_html,
}


@pytest.mark.parametrize("name", OTHERS)
def test_a_format_that_is_not_read_is_named(name, tmp_path):
    OTHERS[name](path := tmp_path / "data")
    for read in (load_trajectories, read_exchanges, lambda path: load_preferences(RewardConfig(str(path)))):
        with pytest.raises(UserError, match=f"data is .*{name}"):
            read(path)
