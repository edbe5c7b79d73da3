"""Empirical Bayes, against closed forms and against coefficients that are known."""

import numpy as np
import pytest
from scipy.stats import norm

from pdmbrl.stages.shared.shrinkage import denoised, likeliest_variance, posterior, shrunk_together


@pytest.mark.parametrize("spread", [0.5, 3.0, 40.0])
def test_the_likeliest_variance_is_the_mean_square_less_the_errors(spread):
    error = 0.5
    measured = np.random.default_rng(0).normal(0, np.hypot(spread, error), 400)
    variance, evidence = likeliest_variance(measured, np.full(400, error**-2))
    # The variances that are tried lie a factor of 1.6 apart.
    assert variance == pytest.approx(np.square(measured).mean() - error**2, rel=0.3)
    with_effects, without = (norm.logpdf(measured, 0, np.sqrt(v + error**2)).sum() for v in (variance, 0))
    assert evidence == pytest.approx(with_effects - without)


def test_values_within_their_errors_are_no_evidence():
    variance, evidence = likeliest_variance(np.tile([0.9, -0.9], 50), np.ones(100))
    assert variance < 0.01
    assert evidence == 0


@pytest.mark.parametrize(("scatter", "noise"), [(0.0, 1.0), (0.5, 0.0), (0.3, 0.8)])
def test_alike_coefficients_shrink_by_the_share_of_their_variance_that_is_error(scatter, noise):
    """With white regressors, the posterior mean is the measured one times v / (v + error)."""
    size, rng = 2.0, np.random.default_rng(0)
    measured, error = 1.2 * rng.choice([-1, 1], (200, 1)), (size * scatter + noise**2) / size**2
    found = posterior(size * measured, size * np.eye(200), scatter, noise)
    kept = 1 - error / 1.2**2
    np.testing.assert_allclose(found.coefficients, kept * measured, rtol=0.03)
    assert found.size == pytest.approx(np.sqrt(200 * size) * 1.2 * kept, rel=0.03)
    assert found.error == pytest.approx(np.sqrt(200 * size * error * kept), rel=0.03)


def correlated_regression(seed, spread):
    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(30, 40))
    return rng, mixing @ mixing.T / 40, rng.normal(0, spread, (10, 3))


def test_with_next_to_no_noise_the_posterior_is_least_squares():
    _, gram, true = correlated_regression(0, 1.0)
    found = posterior((gram @ true.ravel()).reshape(10, 3), gram, 0.0, 1e-4)
    np.testing.assert_allclose(found.coefficients, true, atol=1e-3)


def test_the_posterior_beats_least_squares_and_knows_its_own_error():
    squares = []
    for seed in range(30):
        rng, gram, true = correlated_regression(seed, 0.5)
        moments = gram @ true.ravel() + rng.normal(0, 0.4, 30)
        found = posterior(moments.reshape(10, 3), gram, 0.0, 0.4)
        misses = found.coefficients.ravel() - true.ravel(), np.linalg.solve(gram, moments) - true.ravel()
        squares.append([found.error**2, *(miss @ gram @ miss for miss in misses)])
    stated, real, unshrunk = np.mean(squares, 0)
    assert real < unshrunk / 3
    assert stated == pytest.approx(real, rel=0.25)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_posterior_follows_the_targets_unit(scale):
    _, gram, moments = correlated_regression(0, 1.0)
    usual, scaled = (posterior(unit * moments, gram, 0.1 * unit**2, 0.4 * unit) for unit in (1, scale))
    np.testing.assert_allclose(scaled.coefficients, scale * usual.coefficients, rtol=1e-6)
    assert scaled.evidence == pytest.approx(usual.evidence)


def test_james_and_stein_by_hand():
    values = np.array([1.0, -7.0])
    np.testing.assert_allclose(shrunk_together(values, 5.0), 0.8 * values)
    assert not shrunk_together(values, 26.0).any()
    assert not shrunk_together(np.zeros(2), 1.0).any()


def test_denoising_keeps_a_strong_direction_and_drops_the_noise():
    rng = np.random.default_rng(0)
    direction, noise = np.full(30, 30**-0.5), rng.normal(size=(30, 30))
    true, variance = 40 * np.outer(direction, direction), 0.5  # Of an entry, once it is made symmetric.
    assert np.linalg.norm(denoised(noise, variance)) < 0.1 * np.linalg.norm(noise)
    assert np.linalg.norm(denoised(true + noise, variance) - true) < 0.3 * np.linalg.norm(noise)
