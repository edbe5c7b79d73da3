"""Train on logs whose true returns are known, and add a row to one table for each run.

    python -m experiments.benchmark WORK --tasks random-0..9 clinic --epsilons 3 --variants private bc

Runs that the table already has are skipped. docs/benchmark.md describes the tasks.
"""

import argparse
import multiprocessing
import sys
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from itertools import compress, groupby
from pathlib import Path
from typing import Any

import torch

from experiments.benchmark.ablations import ABLATIONS
from experiments.benchmark.catalogue import REPORTED, expanded, task_named
from experiments.benchmark.runner import Run, Variant, Workshop
from experiments.benchmark.table import LABELS, append_row, markdown, read_rows
from pdmbrl import UserError


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m experiments.benchmark", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("work", type=Path, help="a folder for the logs and the runs")
    add("--tasks", nargs="*", default=REPORTED, help=f"by default: {' '.join(REPORTED)}")
    add("--epsilons", nargs="+", type=float, help="by default, each task's own; inf is no noise")
    add(
        "--variants",
        nargs="+",
        default=["private", "bc"],
        help="methods, ablations, or 'NAME: KEY=VALUE ...'",
    )
    add("--seeds", nargs="+", type=int, default=[0], help="each has a log of its own")
    add("--processes", type=int, default=1, help="runs side by side, on one thread each")
    add("--table", type=Path, help="the CSV file; by default WORK/results.csv")
    add("--module", type=Path, help="a Python file whose task_named(name) gives further tasks")
    add("--keep", action="store_true", help="keep the run folders")
    return parser


def unfinished(options: argparse.Namespace, rows: list[dict[str, str]]) -> list[Run]:
    texts = [name for text in options.variants for name in (ABLATIONS if text == "ablations" else [text])]
    variants = [Variant.parse(text) for text in dict.fromkeys(texts)]
    known = {row["variant"]: row["keys"] for row in rows}
    for variant in variants:
        if known.setdefault(variant.name, variant.keys) != variant.keys:
            raise UserError(f"The variant '{variant.name}' is '{known[variant.name]}'. Choose another name.")
    runs = dict.fromkeys(
        Run(task, epsilon, variant, seed)
        for seed in options.seeds
        for task in expanded(options.tasks)
        for own_epsilons in [task_named(task, options.module).epsilons]
        for epsilon in options.epsilons or own_epsilons
        for variant in variants
    )
    finished = [{name: row[name] for name in LABELS} for row in rows]
    return [run for run in runs if run.label not in finished]


def attempt(workshop: Workshop, run: Run) -> dict[str, Any] | None:
    """The run's row, or None if it failed. That must not stop the others."""
    torch.set_num_threads(1)
    try:
        row = workshop.measure(run)
    except Exception as error:
        cause = error if isinstance(error, UserError) else traceback.format_exc()
        print(f"{run} failed: {cause}", file=sys.stderr)
        return None
    print(f"{run}: score {row['score']} in {row['cpu_seconds']} s {row['chosen']}", file=sys.stderr)
    return row


def attempt_together(workshop: Workshop, runs: list[Run]) -> list[dict[str, Any] | None]:
    """The variants on one log at one epsilon. A run that fails keeps its folder."""
    runs = sorted(runs, key=lambda run: run.variant.is_free)
    rows = [attempt(workshop, run) for run in runs]
    for run in compress(runs, rows):
        workshop.clear(run)
    return rows


def attempts(workshop: Workshop, runs: list[Run], processes: int) -> Iterator[dict[str, Any] | None]:
    groups = [list(group) for _, group in groupby(runs, lambda run: (run.task, run.epsilon, run.seed))]
    if processes == 1:
        for group in groups:
            yield from attempt_together(workshop, group)
    else:
        pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"))
        try:
            for finished in as_completed([pool.submit(attempt_together, workshop, each) for each in groups]):
                yield from finished.result()
        finally:
            pool.shutdown(cancel_futures=True)


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    table = options.table or options.work / "results.csv"
    try:
        runs = unfinished(options, read_rows(table))
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    table.parent.mkdir(parents=True, exist_ok=True)
    workshop, failures = Workshop(options.work.resolve(), options.module, options.keep), 0
    for row in attempts(workshop, runs, options.processes):
        if row is None:
            failures += 1
        else:
            append_row(table, row)
    summary = markdown(read_rows(table))
    table.with_suffix(".md").write_text(summary, "utf-8")
    print(summary, end="")
    if failures:
        print(f"{failures} of {len(runs)} runs failed, and have no row.", file=sys.stderr)
    return int(failures > 0)
