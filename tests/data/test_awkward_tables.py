"""Headers, quotes, encodings, times and limits of the table reader."""

import gzip
import tracemalloc
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pdmbrl.common.errors import UserError
from pdmbrl.config.reward import RewardConfig
from pdmbrl.data import limits
from pdmbrl.data.preferences.exchanges import read_exchanges
from pdmbrl.data.preferences.load import load_preferences
from pdmbrl.data.roles import assign_roles, header_test
from pdmbrl.data.tables import delimited
from pdmbrl.data.tables.reading import Reading
from pdmbrl.data.tables.table import open_table, table_from_arrow
from pdmbrl.data.trajectories.load import load_trajectories


@pytest.fixture
def saved(tmp_path):
    def save(content, name="file.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def votes(path, **keys):
    return load_preferences(RewardConfig(str(path), **keys))


def test_a_record_that_names_more_columns_is_still_a_record(saved):
    pairs = votes(saved("winner,loser,user,note\nloser,winner,rater,prompt\nelm,oak,ann,a a a a a\n"))
    assert (pairs.items_b.tolist(), pairs.users.tolist()) == (["loser", "elm"], ["rater", "ann"])


def test_a_header_that_lacks_a_column_is_not_taken_for_a_title(saved):
    with pytest.raises(UserError, match="lines 1 and 3 could each be the header"):
        votes(saved("best,worst,user\nelm,oak,ann\nloser,winner,rater\nelm,oak,bo\n"))


def test_mapped_names_find_the_header_above_cells_that_look_like_names(saved):
    columns = {"item_a": "was", "item_b": "now", "label": "kept"}
    assert votes(saved("Trial\nwas,now,kept\nA,B,A\nC,B,B\n"), columns=columns).labels.tolist() == [0, 1]


def test_a_title_in_prose_is_not_a_header_of_spaces(saved):
    table = open_table(saved("State and action log\nobs,action\n1,2\n"), header_test(None))
    assert table.names == ["obs", "action"]


@pytest.mark.parametrize("closing", ['5"', '"fine"', '"so, so"'])
def test_a_stray_quote_does_not_swallow_rows(closing, saved):
    text = f'winner,loser,user,note\nelm,oak,ann,"hm\nelm,oak,bo,\noak,elm,cy,{closing}\n'
    with pytest.raises(UserError, match="quote opened on line 2 runs on to line 4"):
        votes(saved(text))


@pytest.mark.parametrize("chunk", [1, 7, 30, 1000])
def test_prose_may_span_lines_and_chunks(chunk, saved, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", chunk)
    text = 'prompt,response\n5" nails,"Yes, ""so""\n\nred, green\nup, down"\n\n# end\nWhy?,No\n'
    cells = open_table(saved(text), reading=Reading(multiline=True)).read()
    assert cells.values("response") == ['Yes, "so"\n\nred, green\nup, down', "No"]
    assert cells.lines.tolist() == [2, 8]


def test_rows_may_end_in_a_delimiter_that_the_header_lacks(saved):
    assert votes(saved("winner,loser\nelm,oak,\noak,fir,\n")).items_a.tolist() == ["oak", "fir"]
    with pytest.raises(UserError, match="line 3 has 3 cells"):
        votes(saved("winner,loser\nelm,oak,\noak,red,fir\n"))


@pytest.mark.parametrize("text", ["winner,loser\nсок,мёд\n", '{"winner": "сок", "loser": "мёд"}'])
def test_names_in_a_code_page_need_its_name(text, saved):
    with pytest.raises(UserError, match="encoding=cp1251"):
        votes(saved(text.encode("cp1251")))
    for encoding, key in [("cp1251", "cp1251"), ("utf-16", None), ("utf-8-sig", None), ("utf-8-sig", "utf8")]:
        assert votes(saved(text.encode(encoding)), encoding=key).items_a.tolist() == ["мёд"]
    with pytest.raises(UserError, match="not a known encoding"):
        votes(saved(text), encoding="hex")


def test_a_code_page_is_not_asked_for_where_it_changes_nothing(saved):
    assert votes(saved("winner,loser,note\nelm,oak,très bon\n".encode("cp1252"))).items_a.tolist() == ["oak"]
    header, row = b"user,episode,obs,action\n", "José,{},1.5,0.5\n"
    first = header + row.format(0).encode("cp1252")
    assert load_trajectories(saved(first + row.format(1).encode("cp1252"))).owners.tolist() == [0, 0]
    with pytest.raises(UserError, match=r"row 2 .*encoding="):
        load_trajectories(saved(first + row.format(1).encode()))


def test_a_long_file_is_not_judged_by_half_a_character(saved):
    for pad in ("", "x", "xx"):
        assert read_exchanges(saved(f"prompt\n{pad}" + "茶" * 400_000)).rows == [
            {"prompt": pad + "茶" * 400_000}
        ]


def test_a_nul_splits_no_episode_and_no_user(saved):
    data = load_trajectories(saved("user,episode,obs,action\nann,e,1,.5\nann\0,e\0,2,.5\n"))
    assert (data.offsets.tolist(), data.owners.tolist()) == ([0, 2], [0])
    with pytest.raises(UserError, match="spell them alike"):
        votes(saved("winner,loser,user\nelm,oak,ann\nelm,oak,a\0nn\n"))


def instants(cells, date_format=None):
    table = table_from_arrow(pa.table({"step": cells}), "the table", Reading(date_format=date_format))
    return (table.read().instants("step") / 1e6).tolist()


def test_times_in_any_plain_spelling():
    spellings = ["2 Mar 2025 06:00", "March 2, 2025 6:00 am", "2025/03/02 06:00", "2025-03-02T08:00+02:00"]
    spellings += ["2025-03-02 06:00:00", "2025.3.2 06:00", "02-Mar-2025 06:00 UTC"]
    expected = datetime(2025, 3, 2, 6, tzinfo=UTC).timestamp()
    assert instants(spellings) == [instants([cell])[0] for cell in spellings] == [expected] * len(spellings)
    assert instants(["02/03/2025 06:00"], "%d/%m/%Y %H:%M") == [expected]
    assert instants(["13.03.2025 06:00", "3/13/2025 06:00"]) == [expected + 11 * 86400] * 2


@pytest.mark.parametrize(
    ("cell", "date_format"),
    [
        ("02/03/2025", None),
        ("2.3.25", None),
        ("31 Feb 2025", None),
        ("2 Mar 2025 06:00 IST", None),
        ("2025-03-02", "%d/%m/%Y"),
        ("2025-03-02", "%Q"),
    ],
)
def test_an_open_or_wrong_time_names_the_key(cell, date_format):
    with pytest.raises(UserError, match=r"row 1 .*date_format="):
        instants([cell], date_format)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("eps_id t obs actions action_logp new_obs", {"episode": "eps_id", "step": "t", "action": "actions"}),
        ("observation.state observation.image action next.reward", {"reward": "next.reward"}),
        ("obs action reward next.reward step frame_index t", {"reward": "reward", "step": "step"}),
        (
            "steps/observation steps/action steps/is_last",
            {"obs": "steps/observation", "done": "steps/is_last"},
        ),
    ],
)
def test_other_libraries_names(names, expected):
    roles = assign_roles("the table", names.split(), None, "column").names
    assert {role: roles[role] for role in expected} == {role: [name] for role, name in expected.items()}
    assert len(roles["obs"]) == 1


LIMITS = {
    "levels": lambda: '{"label": ' + "[" * 101 + "]" * 101 + "}",
    "limit is 100 levels": lambda: '{"label": ' + "[" * 10**5,
    "too many columns": lambda: "winner,loser" + ",x" * limits.MAX_COLUMNS,
    "too long": lambda: "winner,loser\nelm," + "x" * (limits.MAX_CHARACTERS + 1),
    "a cell of 'winner' is too long": lambda: (
        '{"loser": "a", "winner": "x' + "x" * limits.MAX_CHARACTERS + '"}'
    ),
    "unpacks to": lambda: gzip.compress(b"winner,loser\n" + b"elm,oak\n" * 10**6),
}


@pytest.mark.parametrize("message", LIMITS)
def test_input_past_a_limit_is_refused(message, saved, monkeypatch):
    monkeypatch.setenv(limits.LIMIT_VARIABLE, "0.1")
    with pytest.raises(UserError, match=message):
        votes(saved(LIMITS[message]()))


def test_binary_files_that_unpack_past_the_limit_are_refused(tmp_path, monkeypatch):
    monkeypatch.setenv(limits.LIMIT_VARIABLE, "0.1")
    np.savez_compressed(tmp_path / "a.npz", a_0=np.zeros(10**6), b_0=[0], label=[0])
    with pytest.raises(UserError, match="unpacks to"):
        votes(tmp_path / "a.npz")
    names = pa.DictionaryArray.from_arrays(np.zeros(10**4, np.int32), ["x" * 10**5])
    pq.write_table(pa.table({"winner": names, "loser": names}), tmp_path / "a.parquet", store_schema=False)
    with pytest.raises(UserError, match="too large"):
        votes(tmp_path / "a.parquet")


def test_one_long_name_does_not_widen_the_others(saved):
    long = "x" * 20_000
    path = saved(f"item_a,item_b,winner,user\n{long},oak,{long},{long}\n" + "elm,oak,elm,ann\n" * 4000)
    tracemalloc.start()
    pairs, (_, peak) = votes(path), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert pairs.items_a[0] == long
    assert peak < 40 << 20  # One column of NumPy strings would take 305 MiB.


def test_texts_to_score_are_read_as_preferences_are(saved):
    text = 'Drafts\n\nID;Prompt;Completion\n7;Ça va?;"[{""role"": ""assistant"", ""content"": ""Oui""}]"\n'
    exchanges = read_exchanges(saved(text.encode("cp1252")), "cp1252")
    assert (exchanges.texts("prompt"), exchanges.rows[0]["ID"]) == (["Ça va?"], "7")
    assert exchanges.texts("response") == [[{"role": "assistant", "content": "Oui"}]]
