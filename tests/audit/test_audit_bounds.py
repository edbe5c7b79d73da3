import math

import dp_accounting
import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from pdmbrl.auditing.bounds import epsilon_lower_bound, judge, judge_gaussian
from pdmbrl.auditing.membership import Roc


@pytest.mark.parametrize(("guesses", "correct"), [(100, 75), (400, 400), (400, 260)])
def test_without_delta_it_is_the_clopper_pearson_bound(guesses: int, correct: int) -> None:
    accuracy = stats.beta.ppf(0.05, correct, guesses - correct + 1)
    pure = epsilon_lower_bound(2000, guesses, correct, 0.0)
    assert pure == pytest.approx(math.log(accuracy / (1 - accuracy)))
    assert 0 < epsilon_lower_bound(2000, guesses, correct, 1e-4) < pure


def test_the_worst_sound_mechanism_is_rarely_flagged_and_nearly_reached() -> None:
    rng, bounds = np.random.default_rng(0), []
    for _ in range(60):
        included = rng.random(1000) < 0.5
        responses = included == (rng.random(1000) < math.e / (1 + math.e))
        bounds.append(judge(responses.astype(np.float64), included, 0.0).epsilon_lower_bound)
    assert np.mean(np.array(bounds) > 1) <= 0.1
    assert np.median(bounds) > 0.65


def test_the_area_under_the_curve_with_ties() -> None:
    rng = np.random.default_rng(0)
    members = rng.random(300) < 0.4
    scores = np.round(members + rng.normal(size=300))
    assert Roc.of(scores, members).area == pytest.approx(roc_auc_score(members, scores))


@pytest.mark.parametrize("mu", [0.3, 1.5])
def test_a_gaussian_mechanism_is_never_overstated_and_half_reached(mu: float) -> None:
    rng, exact = np.random.default_rng(0), dp_accounting.get_epsilon_gaussian(1 / mu, 1e-5)
    coins = rng.random((8, 50_000)) < 0.5
    bounds = [
        judge_gaussian(mu * each + rng.normal(size=len(each)), each, 1e-5).epsilon_lower_bound
        for each in coins
    ]
    assert 0.5 * exact < np.median(bounds) <= max(bounds) < exact
