"""Reward formulas, against the same arithmetic in NumPy."""

import numpy as np
import pytest
import torch

from pdmbrl import UserError
from pdmbrl.tasks.formula import Formula
from pdmbrl.tasks.schema import Column, Schema

SCHEMA = Schema(
    observations=(
        Column(name="x"),
        Column(name="Room temp"),
        Column(name="plan").with_values(["Basic", "Gold"]),
    ),
    actions=(Column(name="dose").with_values([0, 5, 10]),),
)
RNG = np.random.default_rng(0)
X, ROOM, NEXT_X = RNG.normal(size=(3, 50))
PLAN, DOSE = RNG.integers(-1, 2, 50), 5 * RNG.integers(3, size=50)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x * dose / 2 + 1e-1", -X * DOSE / 2 + 0.1),
        (
            "max(x - `Room temp`, 0) ** 2 - min(x, 1, room_temp)",
            np.maximum(X - ROOM, 0) ** 2 - np.minimum(np.minimum(X, 1), ROOM),
        ),
        ("where(-1 <= x < 0.5, 20, abs(next.x))", np.where((X >= -1) & (X < 0.5), 20, abs(NEXT_X))),
        ("(x > 0 and not dose == 5) or x < -1", ((X > 0) & (DOSE != 5)) | (X < -1)),
        ("(x > 0) & (dose > 0)", (X > 0) & (DOSE > 0)),
        ("3 * (plan == 'gold') + ('Basic' != plan) + (plan == 'Trial')", 3 * (PLAN == 1) + (PLAN != 0)),
        ("(plan in ('gold', 'basic')) + 2 * (dose not in [0, 5])", (PLAN >= 0) + 2 * (DOSE == 10)),
        ("7", np.full(50, 7)),
    ],
)
def test_a_formula_gives_its_arithmetic(text: str, expected: np.ndarray) -> None:
    step = [np.column_stack(part) for part in ((X, ROOM, PLAN), (DOSE,), (NEXT_X, ROOM, PLAN))]
    found = Formula(text, SCHEMA)(*(torch.tensor(part, dtype=torch.float32) for part in step))
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').getcwd()", "not allowed"),
        ("x.real", "no column"),
        ("[x for x in x]", "not allowed"),
        ("(lambda: 1)()", "not allowed"),
        ("x +", "cannot be read"),
        ("", "cannot be read"),
        ("x ^ 2", r"\*\*"),
        ("dosage", "Choose from dose"),
        ("next.dose", "not one column"),
        ("plan * 2", "arithmetic on names"),
        ("x == 'Gold'", "columns.categorical"),
        ("dose == 'high'", "action_values"),
        ("where(x, 1)", "Give it 3"),
        ("9" * 400, "not allowed"),
        ("-" * 200 + "x", "nested past the limit"),
        ("(" * 1000 + "x" + ")" * 1000, "cannot be read"),
        ("x+" * 3000 + "x", "longer than the limit"),
    ],
    ids=lambda value: value[:24],
)
def test_anything_else_is_refused(text: str, message: str) -> None:
    with pytest.raises(UserError, match=message):
        Formula(text, SCHEMA)
