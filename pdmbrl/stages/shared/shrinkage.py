"""Empirical Bayes for noised regressions. Nothing here sees a record."""

from dataclasses import dataclass

import numpy as np

from pdmbrl.privacy.statistics import Floats

# The prior variances that are tried, in units of the least variance that any coefficient is measured with.
_VARIANCES = np.geomspace(1e-3, 1e5, 40)
_EM_STEPS = 6
# How many coefficients' worth of evidence holds a feature's variance, and the constant's, to the common one.
_HOLD_ON_FEATURES, _HOLD_ON_CONSTANT = 6.0, 2.0


@dataclass(frozen=True)
class Posterior:
    """`size` and `error` are the root mean squares, over the logged steps, of the fit and of its error."""

    coefficients: Floats
    size: float
    error: float
    evidence: float
    """The log-likelihood of the answer, less that if no action had any effect."""


def posterior(moments: Floats, gram: Floats, scatter: float, noise: float) -> Posterior:
    """Of coefficients [features, actions], from the regressors' mean products with the target, likewise.

    gram: the regressors' second moments, over both axes flattened.
    scatter: times that, the `moments`' sampling covariance. noise: the deviation of the noise on each.
    The prior has a variance for each feature, and a covariance between actions, as similar ones gain alike.
    """
    features, actions = moments.shape
    directions, measured, precisions = _independent(moments.ravel(), gram, scatter, noise)
    variance, evidence = likeliest_variance(measured, precisions)
    # An effect that holds everywhere must not be lost among the many that might vary with the state.
    of_constant, constant_evidence = likeliest_variance(
        *_independent(moments[0], gram[:actions, :actions], scatter, noise)[1:]
    )
    evidence = max(evidence, constant_evidence)
    information, pull = (directions * precisions) @ directions.T, directions @ (precisions * measured)
    by_feature, between = np.ones(features), variance * np.eye(actions)
    by_feature[0] = max(1.0, of_constant / variance)
    holds = np.append(_HOLD_ON_CONSTANT, np.full(features - 1, _HOLD_ON_FEATURES))
    for _ in range(1 + _EM_STEPS):
        inverse = np.linalg.inv(between)
        covariance = np.linalg.inv(information + np.kron(np.diag(1 / by_feature), inverse))
        means = (covariance @ pull).reshape(features, actions)
        squares = means[:, :, None] * means[:, None] + np.einsum(
            "fkfl->fkl", covariance.reshape(2 * means.shape)
        )
        own = (squares * inverse).sum((1, 2)) / actions
        by_feature = (actions * own + holds * own[min(1, features - 1) :].mean()) / (actions + holds)
        between = (squares / by_feature[:, None, None]).sum(0)
        between = (between + np.trace(between) / means.size * np.eye(actions)) / (features + 1)
    size = float(np.sqrt(max(float(means.ravel() @ gram @ means.ravel()), 0.0)))
    return Posterior(means, size, float(np.sqrt(max((gram * covariance).sum(), 0.0))), evidence)


def _independent(
    moments: Floats, gram: Floats, scatter: float, noise: float
) -> tuple[Floats, Floats, Floats]:
    """Directions in which the errors are independent, with the estimate and precision in each."""
    sizes, directions = np.linalg.eigh(gram)
    sizes = sizes.clip(min=1e-9)
    return directions, directions.T @ moments / sizes, sizes**2 / (sizes * scatter + noise**2)


def likeliest_variance(measured: Floats, precisions: Floats) -> tuple[float, float]:
    """Of independent true values, each `measured` with its precision. Also gives the evidence for it."""
    variances = _VARIANCES / precisions.max()
    ratios = variances[:, None] * precisions
    gains = (precisions * measured**2 * ratios / (1 + ratios) - np.log1p(ratios)).sum(1) / 2
    return float(variances[gains.argmax()]), max(float(gains.max()), 0.0)


def shrunk_together(values: Floats, variance: float) -> Floats:
    """James and Stein's estimate, where each of the `values` has an error of that `variance`."""
    return (
        values * max(0.0, 1 - variance / max(float(np.square(values).mean()), 1e-300))
        if values.size
        else values
    )


def denoised(matrix: Floats, variance: float) -> Floats:
    """A square `matrix` made symmetric, without the eigenvalues that errors of that `variance` would give."""
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    kept = np.sign(values) * np.sqrt(np.maximum(values**2 - 4 * variance * len(values), 0))
    cleaned: Floats = (vectors * kept) @ vectors.T
    return cleaned
