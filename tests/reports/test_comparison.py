import csv
import io
import math

from markdown_it import MarkdownIt

from pdmbrl import UserError
from pdmbrl.config.compare import CompareConfig
from pdmbrl.pipeline import comparing
from pdmbrl.reports.comparison_files import Row, csv_table, markdown_table, return_plot
from tests.tiny_runs import train_tiny

NAMES = ["=1+1", "@SUM(A1)", " -2+3", "<script>x</script>", "a|b\\|c", "[a](b) *c* _d_ `e` &lt;", "$\\frac$"]


def rows_named(names):
    return [Row(name, "private", 1.0, name, 2, -149.0, private=True, returns=(-149.0,)) for name in names]


def test_names_are_text_in_markdown():
    table = markdown_table(rows_named([*NAMES, "two\nlines\x1b[2J"]), True, 1)
    cells = [
        token.children for token in MarkdownIt("js-default", {"html": True}).parse(table) if token.children
    ]
    assert {part.type for cell in cells for part in cell} == {"text"}
    shown = ["".join(part.content for part in cell) for cell in cells]
    for name in (*NAMES, "two\\nlines\\x1b[2J"):
        assert shown.count(name.strip()) == 2


def test_names_are_text_and_numbers_are_numbers_in_csv():
    records = list(csv.DictReader(io.StringIO(csv_table(rows_named(NAMES), True))))
    assert [record["dataset"] for record in records] == [f"'{name}" for name in NAMES[:3]] + NAMES[3:]
    assert {float(record[key]) for record in records for key in ("mean_return", "returns")} == {-149}


def test_names_are_not_formulas_in_the_plot():
    rows = [Row("$\\frac$", "private", epsilon, "$\\frac$", 1, -149.0) for epsilon in (1.0, math.inf)]
    assert return_plot(rows, True).startswith(b"\x89PNG")


def test_the_data_is_read_as_its_run_read_it(tmp_path, monkeypatch):
    train_tiny(tmp_path / "plain")
    train_tiny(tmp_path / "a_cyrillic", "encoding=cp1251", "date_format=%d/%m/%Y", "seed=1")
    asked = []

    def reader(*_, **keys):
        asked.append(keys)
        raise UserError("It is gone.")

    monkeypatch.setattr(comparing, "load_trajectories", reader)
    (row,) = comparing.compare(CompareConfig(tmp_path, episodes=1)).rows
    assert (row.seeds, row.settings) == (2, "")
    assert asked == [{"env": None, "encoding": "cp1251", "date_format": "%d/%m/%Y"}]
