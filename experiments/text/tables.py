"""Result tables, kept beside the scripts."""

from pathlib import Path


def write_table(name: str, rows: list[dict[str, str]]) -> None:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    text = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
    Path(__file__).with_name(f"{name}.md").write_text(text, encoding="utf-8")
    print(text)
