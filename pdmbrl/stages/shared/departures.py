"""What was known at each logged step, and how its action departed from what was usual there."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.linalg import block_diag
from scipy.special import softmax

from pdmbrl.data.trajectories.dataset import row_blocks
from pdmbrl.models.improvement import FURTHEST_ACTION, LOG_ODDS_SCALE, cell_column, regressors
from pdmbrl.models.release import BehaviourPolicy
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.statistics import Floats
from pdmbrl.privacy.units import Indices
from pdmbrl.stages.shared.records import Records
from pdmbrl.stages.shared.regression import Covariance, Inputs, whole_mean, with_ones
from pdmbrl.stages.shared.steps import Steps, Table

CALIBRATION_ROUNDS, DEPARTURE_MEANS = 12, 3
_OF_THE_CLONE = 0.6
# More columns than these are mixed down, by fixed random directions.
_MOST_STATES, _MOST_CHOICES = 64, 32
_LEAST_VARIANCE, _MADE_UP_STATES = 0.02, 3000
_FAINTEST, _LARGEST_WEIGHT, _LEAST_SPREAD = 0.004, 20.0, 1e-3


@dataclass(frozen=True)
class Features:
    """`inputs` are sensitive: about white, with a one first. The rest is noised."""

    inputs: Inputs
    projection: Floats
    """[regressors, features]"""
    variances: Floats
    """[features], with 1 for the one."""
    clone_slopes: Floats
    """[features, choice_dim]: the linear fit of the clone's regressors."""


@dataclass(frozen=True)
class Departures:
    """The `terms` [rows, choice_dim] are sensitive, and have a mean of 0 in any state.

    An amount's is in spreads from its mean. A discrete action's is 1 if it was taken, less its chance.
    """

    features: Features
    terms: Table
    taken: Table
    weights: Table
    """[rows]: the fitted chance over the logged propensity, which undoes whatever else drove the action."""
    conformity: Table
    """[rows]: how much more the clone favours the discrete action than the usual one, as a regressor."""
    cells: Indices | None
    blocks: list[slice]
    """Of the choices: the amounts, which may be none, and then each discrete group."""
    calibration: Floats
    """[regressors, choice_dim], as an `Improvement` has it."""
    odds: Floats
    """[features, choice_dim]: about the same, from the features alone."""
    spreads: Floats

    def gram(self, block: slice, scales: Floats) -> Floats:
        """The second moments of the leading features times `scales` and the terms, were they Gaussian.

        They hold the logs' support: a discrete action teaches nothing where it is always or never taken.
        """
        variances, size = self.features.variances, block.stop - block.start
        if block is self.blocks[0]:
            return np.diag(np.repeat(variances[: len(scales)] * scales**2, size))
        states = np.random.default_rng(0).normal(size=(_MADE_UP_STATES, len(variances))) * np.sqrt(variances)
        states[:, 0] = 1.0
        chances = softmax(states @ self.odds[:, block], 1)
        states = states[:, : len(scales)] * scales
        products = (states[:, :, None] * chances[:, None]).reshape(len(states), -1)
        gram: Floats = -products.T @ products
        for action in range(size):
            gram[action::size, action::size] += states.T @ products[:, action::size]
        return gram / len(states)


def measure_departures(behaviour: BehaviourPolicy, steps: Steps, gate: Gate[Records]) -> Departures:
    schema, data = behaviour.encoder.schema, steps.records.data
    sizes = [len(schema.continuous_actions), *schema.group_sizes]
    blocks = [slice(stop - size, stop) for size, stop in zip(sizes, np.cumsum(sizes).tolist(), strict=True)]
    amounts, groups = blocks[0], blocks[1:]
    mixings = _mixing(schema.state_width, _MOST_STATES), _mixing(schema.choice_dim, _MOST_CHOICES)
    columns, clone, taken, cells = _encoded(behaviour, steps.records, block_diag(*mixings))
    features = _features(columns, mixings, steps, gate)
    taken[:, amounts.stop :] = taken[:, amounts.stop :] > 0

    def residuals(outputs: Table) -> Table:
        """From amounts and log-odds, which it overwrites."""
        for group in groups:
            outputs[:, group] = softmax(outputs[:, group], 1)
        np.subtract(taken, outputs, out=outputs)
        return outputs

    # The fit of discrete actions only starts at the clone, since it must be able to leave all of it behind.
    of_odds = (np.arange(schema.choice_dim) >= sizes[0]) / LOG_ODDS_SCALE
    cloned, inputs = of_odds * features.clone_slopes, features.inputs
    start = np.where(of_odds, inputs.features @ (_OF_THE_CLONE * cloned).astype(np.float32), clone)
    rates = np.concatenate(
        [np.full(sizes[0], 0.7), *(np.full(size, math.sqrt(2 * size)) for size in sizes[1:])]
    )
    norm = math.sqrt(features.variances.sum())
    bound = norm * (0.2 + 1 / math.sqrt(steps.rows))
    found = inputs.descend(
        lambda shifts: residuals(start + shifts),
        rates,
        0.55,
        CALIBRATION_ROUNDS,
        bound,
        gate,
        "calibration",
        row=1.2 * norm,
    )
    # Under much noise the fit is worse than the clone, so it counts only as far as it is better.
    fitted, left = start + inputs.features @ found, residuals(clone.copy())
    useful = _useful_part(left - residuals(fitted.copy()), left, steps, gate)
    own = useful * (_OF_THE_CLONE * cloned + found)
    calibration = features.projection @ own
    calibration[-schema.choice_dim :] += np.diag((1 - useful) * of_odds)
    terms, weights = residuals(clone + useful * (fitted - clone)), np.ones(data.steps, np.float32)
    if data.propensities is not None and not sizes[0]:
        chances = np.prod([((taken - terms) * taken)[:, group].sum(1) for group in groups], 0)
        weights = np.minimum(chances / data.propensities, _LARGEST_WEIGHT, dtype=np.float32)
    else:
        terms -= _habits(terms, steps, gate)
    spreads = np.ones(0)
    if sizes[0]:
        squares = whole_mean(steps, np.square(terms[:, amounts]), gate, "habits")
        spreads = np.sqrt(np.maximum(squares.mean[0], squares.noise + _LEAST_SPREAD**2).clip(max=1.0))
        terms[:, amounts] = (terms[:, amounts] / spreads).clip(-FURTHEST_ACTION, FURTHEST_ACTION)
    conformity = (terms * clone)[:, amounts.stop :].sum(1) * LOG_ODDS_SCALE
    linear_odds = own + (1 - useful) * cloned
    return Departures(
        features, terms, taken, weights, conformity, cells, blocks, calibration, linear_odds, spreads
    )


def _mixing(width: int, most: int) -> Floats:
    """[width, at most `most`], with orthonormal columns."""
    return (
        np.eye(width)
        if width <= most
        else np.linalg.qr(np.random.default_rng(0).normal(size=(width, most))).Q
    )


@torch.no_grad()
def _encoded(
    behaviour: BehaviourPolicy, records: Records, mixing: Floats
) -> tuple[Table, Table, Table, Indices | None]:
    """Each [rows, ...]: mixed regressors, the clone's amounts and log-odds, logged choices, and cells."""
    assert behaviour.clone is not None
    encoder, data, found = behaviour.encoder, records.data, []
    schema, column = encoder.schema, cell_column(encoder.schema)
    matrix = encoder.centre.new_tensor(mixing)
    for rows in row_blocks(data.steps, 8 * (schema.state_width + schema.choice_dim)):
        states, actions = (matrix.new_tensor(part[rows]) for part in (data.observations, data.actions))
        clone = behaviour.clone(encoded := encoder(states), torch.float32)
        columns = (every := regressors(encoded, clone, schema))[:, 1:] @ matrix
        amounts = len(schema.continuous_actions)
        clone[:, amounts:] = every[:, 1 + schema.state_width + amounts :] / LOG_ODDS_SCALE
        cells = states[:, 0].long() if column is None else encoder.places(states, column)
        found.append([part.cpu() for part in (columns, clone, behaviour.coder.choices(actions), cells)])
    *parts, places = (torch.cat(part).numpy() for part in zip(*found, strict=True))
    return parts[0], parts[1], parts[2], None if column is None else places


def _features(columns: Table, mixings: tuple[Floats, Floats], steps: Steps, gate: Gate[Records]) -> Features:
    """The principal components that stand out from the noise, the largest first."""
    covariance = Covariance.measure(steps, columns, 1.5 * mixings[0].shape[1] + 2, gate, "features")
    noise = math.sqrt(2 * columns.shape[1]) * covariance.noise
    variances, directions = (part[..., ::-1] for part in np.linalg.eigh(covariance.matrix))
    count = max(int((variances > _FAINTEST + noise / 2).sum()), 1)
    # Too small a variance would blow up its effect, where too large a one only shrinks it.
    variances, directions = variances[:count].clip(min=0) + noise / 2, directions[:, :count]
    sizes = np.sqrt(variances + _LEAST_VARIANCE + noise / 2)
    whitening = directions / sizes
    features = with_ones((columns - covariance.centre.astype(np.float32)) @ whitening.astype(np.float32))
    projection = block_diag(1.0, block_diag(*mixings) @ whitening)
    projection[0, 1:] = -covariance.centre @ whitening
    slopes = np.vstack([covariance.centre, (directions * sizes).T])[:, mixings[0].shape[1] :] @ mixings[1].T
    return Features(
        Inputs(steps, features), projection, np.append(1.0, variances / sizes**2).clip(min=1e-3), slopes
    )


def _habits(terms: Table, steps: Steps, gate: Gate[Records]) -> Table:
    """[rows, choice_dim]: the episode's mean of the `terms` so far, if earlier ones foretell later ones.

    Units differ in ways that no column shows, and their actions follow. That must not pass for an effect.
    """
    before = steps.means_before(terms)
    foretold = _useful_part(before, terms, steps, gate)
    # The best forecast would leave some of a habit in. Only the whole mean, with this step in it, cancels it.
    return (1 - (1 - foretold) ** 2) * (before + terms / (steps.times + 1).astype(np.float32)[:, None])


def _useful_part(guesses: Table, targets: Table, steps: Steps, gate: Gate[Records]) -> np.float32:
    """From 0 to 1: the factor by which the `guesses` [rows, columns] fit the `targets` best, if it shows."""
    products = np.column_stack([np.einsum("ij,ij->i", guesses, part) for part in (targets, guesses)])
    found = whole_mean(steps, products, gate, "habits")
    along, square = found.mean[0]
    return np.float32(
        found.is_seen * np.clip(along * square / (square**2 + 4 * found.noise**2 + 1e-30), 0, 1)
    )
