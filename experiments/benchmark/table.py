"""The CSV file with a row for each run, and its summary in Markdown."""

import csv
from pathlib import Path
from typing import Any

import pandas as pd

LABELS = ["task", "epsilon", "variant", "seed"]
COLUMNS = [*LABELS, "score", "return", "logged", "reference", "cpu_seconds", "chosen", "keys", "description"]
HEADER = [
    *("Task", "ε", "Variant", "Runs", "Score", "Under −0.1"),
    *("Return", "Logged", "Reference", "Seconds", "Chosen"),
]
HARM = -0.1


def read_rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text("utf-8").splitlines())) if path.exists() else []


def append_row(path: Path, row: dict[str, Any]) -> None:
    with path.open("a", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        if not file.tell():
            writer.writeheader()
        writer.writerow(row)


def markdown(rows: list[dict[str, str]]) -> str:
    """Seeds are pooled, and so are tasks whose names differ only in a last number."""
    figures = ["epsilon", "score", "return", "logged", "reference", "cpu_seconds"]
    runs = pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(figures, float))
    runs["family"] = runs.task.str.replace(r"-\d+$", "", regex=True)
    lines = [HEADER, ["---"] * len(HEADER)]
    for family, of_family in runs.groupby("family", sort=False):
        for (epsilon, variant), group in of_family.groupby(["epsilon", "variant"]):
            name = family if of_family.task.nunique() > 1 else of_family.task.iloc[0]
            lines.append([name, f"{epsilon:g}", variant, *_summary(group)])
    return "".join(f"| {' | '.join(_plain(cell) for cell in line)} |\n" for line in lines)


def _summary(runs: pd.DataFrame) -> list[str]:
    error = f" ± {runs.score.sem():.2f}" if len(runs) > 1 else ""
    returns = runs[["return", "logged", "reference"]].mean()
    chosen = runs.chosen[runs.chosen != ""].value_counts()
    return [
        str(len(runs)),
        f"{runs.score.mean():.2f}{error}",
        str((runs.score < HARM).sum()),
        *(_figure(value) if runs.task.nunique() == 1 else "" for value in returns),
        f"{runs.cpu_seconds.mean():.0f}",
        ", ".join(f"{name} ({count})" for name, count in chosen.items()),
    ]


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _plain(cell: str) -> str:
    return cell.replace("|", r"\|").replace("<", "&lt;")
