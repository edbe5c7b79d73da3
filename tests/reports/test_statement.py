import math
from dataclasses import replace

import pytest
from dp_accounting import get_sigma_gaussian

from pdmbrl.privacy.accounting import gaussian_event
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


@pytest.mark.parametrize(("epsilon", "percent", "is_weak"), [(3, "64.1", False), (8, "79.8", True)])
def test_the_attackers_chance_follows_the_noise_and_is_called_weak_where_it_is(epsilon, percent, is_weak):
    event = gaussian_event(get_sigma_gaussian(epsilon, 1e-5), 1.0, 1)
    text = said(Guarantee(epsilon, 1e-5, "trajectory", events=(event,)))
    assert f"right at most {percent}% of the time" in text
    assert ("promises little" in text) == is_weak


def test_a_huge_epsilon_is_called_weak() -> None:
    text = said(Guarantee(900.0, 1e-5, "trajectory"))
    assert all(words in text for words in ("weak", "every time", "next to nothing"))
