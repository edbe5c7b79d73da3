from collections.abc import Callable
from typing import Any

import pytest

# PriMORL's six settings (arXiv 2402.05525), recomputed with dp-accounting: z, T, RDP and PLD epsilon.
PAPER = [
    (0.35, 7000, 22.94, 19.51),
    (0.52, 7000, 5.13, 4.07),
    (0.25, 7000, 82.03, 69.60),
    (0.45, 7000, 8.76, 7.20),
    (0.25, 10000, 95.31, 83.16),
    (0.38, 10000, 18.86, 16.01),
]


@pytest.mark.parametrize(("z", "rounds", "rdp", "pld"), PAPER)
def test_the_papers_settings(cli: Callable[..., Any], z: float, rounds: int, rdp: float, pld: float) -> None:
    arguments = ("budget", "sampling_rate=0.001", f"rounds={rounds}", f"noise_multiplier={z}")
    assert cli(*arguments)["epsilon"] == pytest.approx(pld, rel=0.02)
    assert cli(*arguments, "accountant=rdp")["epsilon"] == pytest.approx(rdp, rel=0.02)


def test_noise_for_an_epsilon(cli: Callable[..., Any]) -> None:
    result = cli("budget", "sampling_rate=0.001", "rounds=7000", "epsilon=4.07")
    assert result["noise_multiplier"] == pytest.approx(0.52, rel=0.005)
    assert result["epsilon"] <= 4.07
    assert cli("budget", "sampling_rate=0.1", "rounds=10", "noise_multiplier=0")["epsilon"] == "inf"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sampling_rate=0.1 rounds=10", "Give one of"),
        ("sampling_rate=0.1 rounds=10 epsilon=1 noise_multiplier=1", "Give one of"),
        ("sampling_rate=2 rounds=10 epsilon=1", "sampling_rate must"),
        ("sampling_rate=0.1 rounds=0 epsilon=1", "rounds must"),
        ("sampling_rate=0.1 rounds=10 epsilon=0", "epsilon must"),
        ("sampling_rate=0.1 epsilon=1", "rounds=..."),
    ],
)
def test_mistakes(cli_error: Callable[..., str], arguments: str, message: str) -> None:
    assert message in cli_error("budget", *arguments.split())


def test_past_the_limits_of_pld_the_rdp_bound_is_given(cli) -> None:
    arguments = ("budget", "sampling_rate=0.001", "rounds=10000000", "noise_multiplier=1")
    assert cli(*arguments)["epsilon"] == cli(*arguments, "accountant=rdp")["epsilon"]
