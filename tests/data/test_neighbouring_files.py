"""Add, remove or alter one awkward unit: the other units are read alike, or the file is refused."""

import csv
import io
import json
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pdmbrl.common.errors import UserError
from pdmbrl.config.reward import RewardConfig
from pdmbrl.data.preferences.load import load_preferences
from pdmbrl.data.preferences.pairs import TextPairs
from pdmbrl.data.roles import header_test
from pdmbrl.data.tables.table import open_table

OTHERS = ["zoë", "u1", "u2", "u3"]
AWKWARD = [
    *[
        '"open',
        'shut"',
        '"',
        '""',
        "a,b",
        "a;b;c;d;e;f;g",
        "x\ty",
        "two\nlines",
        "\r",
        "# note",
        "\0",
        "\ufeff",
    ],
    *["a", "b", "0", "1", "-1", "tie", "", "nan", "0,5", "1,234", "1.234", "[1, 2]", '[{"role": 1}]', "茶"],
    *["\udce9", "winner", "loser", "user", "label", "obs", "action", "13/01/2025", "2 Jan 2025"],
    *[7, 0.5, True, None, [1.0], [[1.0, 2.0]], {"role": "user", "content": "hi"}],
]


def chat(rng):
    call = {"function": {"name": "look_up", "arguments": {rng.choice("pq"): rng.randrange(9)}}}
    return [{"role": "assistant", "content": rng.choice(["", "Wait."]), "tool_calls": [call]}]


def sides(stem, make):
    return lambda rng: {f"{stem}_a": make(rng), f"{stem}_b": make(rng), "label": rng.choice("01")}


def items(rng, names=("thé", "oak", "a", "b")):
    first, second = rng.choice([names[:2], names[2:]])
    return {"item_a": first, "item_b": second, "winner": rng.choice([first, second])}


LAYOUTS = {
    "winners": lambda rng: dict(zip(("winner", "loser"), rng.sample(["thé", "oak", "a"], 2), strict=True)),
    "items": items,
    "feature columns": lambda rng: {"a_0": f"{rng.random():.2f}", "b_0": "1.234", "label": rng.choice("ab")},
    "feature lists": sides("features", lambda rng: [rng.random(), 1.0]),
    "segments": sides("obs", lambda rng: [[rng.random(), 2.0]] * 2),
    "starts": sides("start", lambda rng: str(rng.randrange(100))),
    "responses": sides("response", lambda rng: rng.choice(["Oui, ça va.", "No and no", "7"])),
    "chats": lambda rng: {"prompt": "Où?", "chosen": chat(rng), "rejected": chat(rng)},
    "steps": lambda rng: {
        "obs": f"{rng.random():.2f}",
        "action": "1.5",
        "step": f"{rng.randint(1, 9)} Feb 2025",
    },
}


def write(path, form, rows):
    """The awkward unit's cells go into text unquoted, as a careless logger writes them."""
    names = list(next(row for row in rows if row["user"] in OTHERS))
    if form == "jsonl":
        text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    elif form == "parquet":
        return pq.write_table(pa.table({name: [row[name] for row in rows] for name in names}), path)
    elif form == "npz":
        with path.open("wb") as file:
            return np.savez(file, **{name: [row[name] for row in rows] for name in names}, allow_pickle=False)
    else:
        out = io.StringIO()
        writer = csv.writer(out, delimiter=form, lineterminator="\n")
        writer.writerow(names)
        for row in rows:
            cells = [row[name] if isinstance(row[name], str) else json.dumps(row[name]) for name in names]
            out.write(form.join(cells) + "\n") if row.get("unquoted") else writer.writerow(cells)
        text = out.getvalue()
    return path.write_bytes(text.encode(errors="surrogateescape"))


def reading(path, layout):
    """What the other units contribute, or None if the file is refused."""
    try:
        if layout == "steps":
            cells = open_table(path, header_test(None)).read(["user", "obs", "action", "step"])
            users = cells.labels("user").to_pylist()
            columns = [cells.vectors("obs"), cells.vectors("action"), cells.instants("step")]
        else:
            pairs = load_preferences(RewardConfig(str(path), dataset="demo-1", segment_length=2))
            users, columns = pairs.users, [*pairs.sides(), pairs.labels]
            if isinstance(pairs, TextPairs):
                columns = [pairs.prompts, pairs.responses_a, pairs.responses_b, pairs.labels]
            elif hasattr(pairs, "segments"):
                both = zip(pairs.segments.steps, pairs.segments.mask(), strict=True)
                columns = [[steps[mask] for steps, mask in both], pairs.labels]
    except UserError:
        return None
    rows = zip(users, *columns, strict=True)
    return Counter(
        tuple(c if isinstance(c, str) else c.tobytes() for c in row) for row in rows if row[0] in OTHERS
    )


def awkward_row(rng, layout):
    row = LAYOUTS[layout](rng) | {"user": "odd", "note": "fine"}
    kind = rng.choice(["cell", "cell", "note", "note", "header", "keys"])
    if kind == "header":
        row = dict(zip(row, rng.sample(list(row), len(row)), strict=True))
    elif kind == "keys":
        row |= LAYOUTS[rng.choice(list(LAYOUTS))](rng)
    else:
        row["note" if kind == "note" else rng.choice(list(row))] = rng.choice(AWKWARD)
    return row | ({"unquoted": True} if rng.random() < 0.4 else {})


CASES = [
    (layout, form)
    for layout in LAYOUTS
    for form in (",", ";", "jsonl", "parquet", "npz")
    if (layout, form) not in [("chats", "npz"), ("steps", "npz"), ("steps", "jsonl")]
]


@pytest.mark.parametrize(("layout", "form"), CASES)
def test_one_unit_never_changes_how_the_others_are_read(layout, form, tmp_path):
    rng, path = random.Random(layout + form), tmp_path / "file"
    rows = [LAYOUTS[layout](rng) | {"user": user, "note": '5"'} for user in OTHERS * 2]
    if layout == "feature columns" and form == ";":
        rows = [row | {"b_0": "1,234", "a_0": row["a_0"].replace(".", ",")} for row in rows]
    if layout == "starts" and form == "npz":
        rows = [row | {name: int(row[name]) for name in ("start_a", "start_b")} for row in rows]
    if layout == "feature columns" and form == "npz":
        rows = [row | {name: float(row[name]) for name in ("a_0", "b_0")} for row in rows]
    write(path, form, rows)
    alone, accepted = reading(path, layout), 0
    assert alone.total() == len(rows)
    for _ in range(30):
        more = list(rows)
        for _ in range(rng.choice([1, 1, 2])):
            row = (
                awkward_row(rng, layout)
                if rng.random() < 0.7
                else rows[0] | {"user": rng.choice(AWKWARD[:9])}
            )
            more.insert(rng.choice([0, rng.randint(0, len(more))]), row)
        try:
            write(path, form, more)
        except (ValueError, TypeError):  # The format cannot store these cells.
            continue
        found = reading(path, layout)
        assert found in (None, alone), more
        accepted += found is not None
    assert accepted >= 3
