import csv
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pdmbrl.common.errors import UserError
from pdmbrl.config.reward import RewardConfig
from pdmbrl.data.preferences.load import load_preferences
from pdmbrl.data.preferences.pairs import FeaturePairs, Preferences, fingerprint
from pdmbrl.data.trajectories.demo import pendulum_demo

SHARED = Path(__file__).parents[3] / "shared/data"
FORMATS = ("csv", "jsonl", "parquet", "npz")
A, B = [[0.5, -1.0], [2.0, 0.25], [0.0, 3.0]], [[1.0, 1.5], [-2.0, 0.0], [4.0, 8.0]]
LABELS = [1, 0, 0.5]


def write(folder: Path, suffix: str, **columns: list) -> Path:
    path, rows = folder / f"pairs.{suffix}", list(zip(*columns.values(), strict=True))
    if suffix == "npz":
        np.savez(path, **columns)
    elif suffix == "parquet":
        pq.write_table(pa.table(columns), path)
    elif suffix == "jsonl":
        path.write_text("".join(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows))
    else:
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([list(columns), *rows])
    return path


def load(path: Path, **keys) -> Preferences:
    return load_preferences(RewardConfig(str(path), **keys))


def load_text(folder: Path, text: str, name: str = "pairs.csv", **keys) -> Preferences:
    (folder / name).write_text(text, encoding="utf-8")
    return load(folder / name, **keys)


@pytest.mark.parametrize("suffix", FORMATS)
def test_feature_pairs_read_alike_in_every_format(suffix: str, tmp_path: Path) -> None:
    pairs = load(write(tmp_path, suffix, features_a=A, features_b=B, label=LABELS, user=[7, 8, 7]))
    assert (pairs.features_a.tolist(), pairs.features_b.tolist(), pairs.labels.tolist()) == (A, B, LABELS)
    assert pairs.users.tolist() == ["7", "8", "7"]
    mirrored = FeaturePairs(np.array(B)[::-1], np.array(A)[::-1], 1 - np.array(LABELS)[::-1])
    assert fingerprint(pairs) == fingerprint(mirrored)
    assert fingerprint(pairs) != fingerprint(FeaturePairs(np.array(A), np.array(B), np.ones(3)))


@pytest.mark.parametrize("suffix", FORMATS)
def test_named_items_read_alike_in_every_format(suffix: str, tmp_path: Path) -> None:
    sides = {"model_a": ["oak", "elm", "ash"], "model_b": ["elm", "ash", "oak"], "judge": ["x", "y", "x"]}
    for winners in (["model_b", "model_a", "tie (bothbad)"], ["elm", "elm", "draw"], ["B", "a", "Equal"]):
        pairs = load(write(tmp_path, suffix, winner=winners, **sides))
        assert (pairs.items_a.tolist(), pairs.labels.tolist()) == (sides["model_a"], LABELS)
        assert pairs.users.tolist() == sides["judge"]


@pytest.mark.parametrize("suffix", FORMATS)
def test_inline_segments_read_alike_in_every_format(suffix: str, tmp_path: Path) -> None:
    actions = [[[1.0], [2.0]]]
    columns = {"obs_a": [A], "obs_b": [B], "actions_a": actions, "actions_b": actions, "length_b": [1]}
    pairs = load(write(tmp_path, suffix, label=[1], **columns))
    assert pairs.segments.steps.tolist() == [[[[0.5, -1, 1], [2, 0.25, 2]], [[1, 1.5, 1], [0, 0, 0]]]]
    assert (pairs.segments.lengths.tolist(), pairs.segments.observation_dim) == ([[2, 1]], 2)
    assert pairs.provenance == {"source": "unknown"}


def test_nested_segments_may_differ_in_length(tmp_path: Path) -> None:
    a, b = ({"observations": A[:count], "actions": [0.5] * count} for count in (3, 1))
    pairs = load_text(
        tmp_path, json.dumps([{"segment_a": a, "segment_b": b, "label": "b"}], indent=1), "x.json"
    )
    assert pairs.segments.lengths.tolist() == [[3, 1]]


@pytest.mark.parametrize(
    "text",
    [
        "start_1,start_2,label\n203,10,1\n",
        "episode_a,start_a,episode_b,start_b,label\n1,3,0,10,1\n",
        "start_a,end_a,start_b,end_b,label\n203,207,10,14,1\n",
    ],
)
def test_segments_by_index_are_cut_from_the_dataset(text: str, tmp_path: Path) -> None:
    pairs, demo = load_text(tmp_path, text, dataset="demo-2", segment_length=4), pendulum_demo(2)
    rows = np.hstack([demo.observations, demo.actions])
    assert np.array_equal(pairs.segments.steps[0], [rows[203:207], rows[10:14]])
    assert pairs.public is None


def test_feature_columns_go_by_name_as_a_spreadsheet_saves_them(tmp_path: Path) -> None:
    text = "\ufeffMy export\r\n\r\nB_10;a_2;Rater ID;a_10;b_2;Label\r\n1,5;0,5;ann;-1;1;1,0\r\n"
    pairs = load_text(tmp_path, text)
    assert (pairs.features_a.tolist(), pairs.features_b.tolist(), pairs.users.tolist()) == (
        A[:1],
        B[:1],
        ["ann"],
    )


def test_two_spellings_of_one_user_are_one_user(tmp_path: Path) -> None:
    rows = "".join(f"1,2,1,{user}\n" for user in ("7", "7.0", " 7", "Zo\u00eb", "Zoe\u0308", "7.5"))
    assert set(load_text(tmp_path, f"a_0,b_0,label,user\n{rows}").users) == {"7", "Zo\u00eb", "7.5"}


def test_own_column_names_and_label_words(tmp_path: Path) -> None:
    columns = {"features_a": "*_old", "features_b": "*_new", "label": "pick", "user": "who"}
    text = "x_old,x_new,pick,who\n1,2,2,p\n3,4,1,q\n5,6,0,p\n"
    pairs = load_text(tmp_path, text, columns=columns, labels=["1", "2", "0"])
    assert (pairs.labels.tolist(), pairs.features_b.tolist()) == (LABELS, [[2], [4], [6]])
    assert load_text(tmp_path, "winner,loser\noak,elm\n").items_b.tolist() == ["oak"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a_0,b_0,label\n", "empty"),
        ("a_0,b_0\n1,2\n", "no labels"),
        ("x,z,label\n1,2,1\n", "what was compared"),
        ("a_0,b_0,label\n1,2,1\n1,nan,0\n", r"'b_0', row 2 .* NaN"),
        ("a_0,b_0,label\n1,1e99,0\n", "infinite in pair 1"),
        ("a_0,b_0,label\n1,2,1\n1,2,2\n", r"row 2 .* '2'"),
        ("a_0,b_0,label\n1,2,\n", "is empty"),
        ("a_0,b_0,label\n1,2,1\n1,2,-1\n", r"labels=\[-1,1,0\]"),
        ("a_0,a_1,b_0,label\n1,2,3,1\n", "'a_1' has no twin"),
        ("a_0,b_0,label,usre\n1,2,1,ann\n", "columns.user=usre"),
        ("a_0,b_0,label,user\n1,2,1,\n", "'user', row 1"),
        ("item_a,item_b,winner\nb,a,a\n", "an item or a side"),
        ("item_a,item_b,winner\noak,elm,elm\noak,elm,fir\n", "row 2 .* 'fir'"),
        ("start_a,start_b,label\n0,398,1\n", "from 0 to 396"),
        ('{"features_a": [1], "features_b": [1, 2], "label": 1}', "same features"),
        ('{"features_a": [1], "features_b": [2], "label": 1}\n{"features_a": [1', "line 2"),
        ('{"features_a": [1], "features_b": [2], "label": 1}\n{"features_a": [1], "label": 1}', "line 2"),
        ('{"obs_a": [[1], [1, 2]], "obs_b": [[1]], "label": 1}', "list of steps"),
    ],
)
def test_bad_text_is_refused_with_its_place(text: str, message: str, tmp_path: Path) -> None:
    with pytest.raises(UserError, match=message):
        load_text(tmp_path, text, dataset="demo-2", segment_length=4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"label": [1, 0]}, "has 3 rows, but 'label' has 2"),
        ({"features_a": np.full((3, 2), np.inf)}, "'features_a', row 0"),
        ({"user": np.array([{}, {}, {}], dtype=object)}, "pickled"),
    ],
)
def test_bad_arrays_are_refused(change: dict, message: str, tmp_path: Path) -> None:
    np.savez(tmp_path / "pairs.npz", **({"features_a": A, "features_b": B, "label": LABELS} | change))
    with pytest.raises(UserError, match=message):
        load(tmp_path / "pairs.npz")


@pytest.mark.parametrize("suffix", ["npz", "parquet"])
def test_missing_and_truncated_files_are_refused(suffix: str, tmp_path: Path) -> None:
    with pytest.raises(UserError, match="Cannot open"):
        load(tmp_path / f"pairs.{suffix}")
    path = write(tmp_path, suffix, features_a=A, features_b=B, label=LABELS)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(UserError, match="truncated"):
        load(path)


@pytest.mark.skipif(not SHARED.exists(), reason="../shared/data is absent")
def test_published_files_read_as_their_notes_describe() -> None:
    votes = load(SHARED / "preferences/mt_bench_votes.jsonl")
    assert (len(votes.labels), (votes.labels == 0.5).sum(), len(set(votes.users))) == (3355, 780, 65)
    door = str(SHARED / "minari/D4RL/door/human-v2")
    crowd = load(SHARED / "preferences/uni_rlhf_door.csv", dataset=door, segment_length=50)
    assert crowd.segments.steps.shape[:3] == (2000, 2, 50)
    assert set(crowd.labels) == {0, 0.5, 1}


def test_a_label_is_read_by_its_own_row(tmp_path: Path) -> None:
    text = "item_a,item_b,winner\noak,elm,elm\noak,elm,a\n"
    assert load_text(tmp_path, text).labels.tolist() == [1, 0]
    text = "item_a,item_b,winner\nb,a,a\nb,a,tie\n"
    with pytest.raises(UserError, match=r"row 1 .* labels=\[items\]"):
        load_text(tmp_path, text + "c,d,c\n")
    assert load_text(tmp_path, text, labels=["items"]).labels.tolist() == [1, 0.5]
    assert load_text(tmp_path, text, labels=["a", "b", "tie"]).labels.tolist() == [0, 0.5]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("stem", ["item", "response", "features"])
def test_each_label_column_is_one_user(stem: str, suffix: str, tmp_path: Path) -> None:
    first, second = (A[:2], B[:2]) if stem == "features" else (["oak", "fir"], ["elm", "ash"])
    path = write(
        tmp_path, suffix, **{f"{stem}_a": first, f"{stem}_b": second}, rater1=[1, 0], rater2=[None, 2]
    )
    pairs = load(path, columns={"label": "rater*"}, labels=["1", "2", "0"])
    one = load(path, columns={"label": "rater1"}, labels=["1", "2", "0"])
    assert (len(one.labels), one.users) == (2, None)
    long = {f"{stem}_a": [*first, first[1]], f"{stem}_b": [*second, second[1]], "label": [0, 0.5, 1]}
    assert fingerprint(pairs) == fingerprint(load(write(tmp_path, suffix, **long)))
    assert sorted(pairs.users) == ["rater1", "rater1", "rater2"]


def calling(name: str, arguments: object, content: str | None) -> list[dict]:
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    return [{"role": "assistant", "content": content, "tool_calls": [call]}]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
@pytest.mark.parametrize("content", ["", None])
@pytest.mark.parametrize("spell", [json.dumps, dict])
def test_a_tool_call_is_text_and_the_file_keeps_its_ledger(spell, content, suffix, tmp_path: Path) -> None:
    chosen = [
        calling("heat", spell({"to": 20}), content),
        calling("heat", spell({"to": 2.5, "in": "é"}), content),
    ]
    rejected = [calling("wait", "{}", content)] * 2
    pairs = load(write(tmp_path, suffix, prompt=["p", "q"], chosen=chosen, rejected=rejected))
    rows = zip(pairs.responses_a, pairs.responses_b, pairs.labels, strict=True)
    assert {(b, a) if label else (a, b) for a, b, label in rows} == {
        ('heat({"to": 20})', "wait({})"),
        ('heat({"in": "é", "to": 2.5})', "wait({})"),
    }
    silent = write(tmp_path, suffix, prompt=["p", "q"], chosen=["", ""], rejected=["", ""])
    assert fingerprint(pairs) == fingerprint(load(silent))


def test_an_open_record_does_not_take_in_the_next(tmp_path: Path) -> None:
    text = '{"winner": "a", "loser": "b", "note":\n{"winner": "b", "loser": "a"}\n}\n'
    with pytest.raises(UserError, match="line 1 is left open"):
        load_text(tmp_path, text)


def test_items_that_look_alike_stay_apart_with_a_warning(tmp_path: Path, capsys) -> None:
    pairs = load_text(tmp_path, "winner,loser\nred oak,elm\nred\u00a0oak,elm\n")
    assert len(set(pairs.items_b)) == 2
    assert "spell them alike" in " ".join(capsys.readouterr().err.split())
