"""Write the tables of defaults in configuration.md from the presets. Run it after you change one."""

import json
import re
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any, get_args

from pdmbrl.config.train import MethodName, ModelConfig, PolicyConfig, PriorConfig
from pdmbrl.methods import method_named
from pdmbrl.methods.facts import NoisedCount, TaskFacts
from pdmbrl.methods.plan import Plan, plan
from pdmbrl.tasks.schema import Schema

PAGE = Path(__file__).with_name("configuration.md")
NARROW, WIDE = (
    TaskFacts(Schema.of_numbers(observations, actions), horizon=horizon)
    for observations, actions, horizon in ((3, 1, 200), (17, 6, 1000))
)
CASES = ((NARROW, 1000, 8), (WIDE, 1000, 1), (WIDE, 1000, 8), (WIDE, 10_000, 8))
KEYS = [
    f"{group}.{field.name}"
    for group, config in (("model", ModelConfig), ("prior", PriorConfig), ("policy", PolicyConfig))
    for field in fields(config)
]


def planned(method: str, task: TaskFacts, units: int, epsilon: float) -> Plan:
    return plan(method_named(method), task, NoisedCount(units, epsilon), {})


def cell(value: Any) -> str:
    return json.dumps(value, separators=(",", ":")).strip('"')


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def formulas() -> str:
    plans = [planned("private", *case) for case in CASES]
    header = [f"{task.step_inputs} inputs, {units:,} units, ε = {epsilon}" for task, units, epsilon in CASES]
    cells = {name: [cell(each.values()[name]) for each in plans] for name in plans[0].values()}
    rows = (
        [f"`{name}`", *row, plans[0].reasons.get(name, "")]
        for name, row in cells.items()
        if len(set(row)) > 1 and name != "lengths.horizon"
    )
    return table(["Value", *header, "Rule"], rows)


def presets() -> str:
    values = [planned(method, WIDE, 1000, 8).values() for method in get_args(MethodName)]
    rows = ([f"`{key}`", *(cell(each[key]) if key in each else "" for each in values)] for key in KEYS)
    return table(
        ["Key", *(f"`{name}`" for name in get_args(MethodName))], (row for row in rows if any(row[1:]))
    )


def written(page: str) -> str:
    for make in (formulas, presets):
        first, last = f"<!-- {make.__name__} -->", f"<!-- end of {make.__name__} -->"
        before, after = re.split(f"{first}.*{last}", page, flags=re.S)
        page = f"{before}{first}\n\n{make()}\n\n{last}{after}"
    return page


if __name__ == "__main__":
    PAGE.write_text(written(PAGE.read_text("utf-8")), "utf-8")
