import math
from dataclasses import replace

from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.reports.statement import statement


def said(guarantee: Guarantee) -> str:
    return " ".join(statement(guarantee).split())


def test_it_names_the_unit_and_rounds_against_itself() -> None:
    text = said(Guarantee(1.0004, 1e-5, "owner"))
    assert "epsilon = 1.01 and delta = 1e-05, for all the trajectories of one owner" in text
    assert "at most 2.72 times" in text
    assert "73.2%" in text


def test_a_learned_reward_adds_its_own_guarantee_and_the_sum() -> None:
    text = said(Guarantee(1.0, 1e-5, "trajectory", reward=Guarantee(3.0, 1e-5, "user")))
    assert "epsilon = 3 and delta = 1e-05, for all the records of one owner (user)" in text
    assert "epsilon = 4 and delta = 2e-05" in text


def test_a_voided_guarantee_gives_its_reasons_and_no_epsilon() -> None:
    sound = Guarantee(1.0, 1e-5, "trajectory")
    assert "the noise is repeatable" in said(sound.voided("the noise is repeatable"))
    text = said(replace(sound, reward=Guarantee(math.inf, 0.0, "label")))
    assert "NOT private" in text
    assert "for its learned reward, no noise was added" in text
    assert "epsilon" not in text


def test_a_huge_epsilon_is_called_weak() -> None:
    assert "weak" in said(Guarantee(900.0, 1e-5, "trajectory"))
