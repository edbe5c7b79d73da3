"""Training under the methods that hide whole comparisons or users."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit

from pdmbrl.data.preferences.pairs import Floats, Segments
from pdmbrl.data.trajectories.dataset import row_blocks
from pdmbrl.models.reward import RewardModel
from pdmbrl.privacy.clipping import Clipping
from pdmbrl.privacy.concentration import ConcentratedMean
from pdmbrl.privacy.fedavg import FedAvg, Server
from pdmbrl.privacy.plans import GaussianPlan
from pdmbrl.privacy.sums import CentredMean, ClippedMean, PrivateMean, Vector, weighted_sum
from pdmbrl.privacy.units import Indices
from pdmbrl.privacy.updates import LocalTraining
from pdmbrl.rewards.descent import Descent
from pdmbrl.rewards.gradients import grouped, linear_gradients, network_gradients, network_objective
from pdmbrl.rewards.logistic import THRESHOLD_STEP
from pdmbrl.rewards.methods import Method
from pdmbrl.rewards.recipe import DescentRecipe
from pdmbrl.rewards.spending import TRAINING, Spending
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.journal import Journal

NETWORK_RATE = 0.01
_NETWORK_CLIP = 0.5


@dataclass(frozen=True)
class PrivateFit:
    """All fields are public. Records are only ever call arguments, sorted by their `owners`."""

    method: Method
    recipe: DescentRecipe
    spending: Spending
    folder: RunFolder | None = None

    def linear(self, x: Floats, labels: Vector, owners: Indices) -> Vector:
        """Weights for the standardised differences `x` [pairs, features]."""
        if self.method.sparse:
            return self._thresholded(x, labels)
        return self._descend(self.spending.plan(TRAINING), x, labels, owners, np.zeros(x.shape[1]))

    def network(self, segments: Segments, labels: Vector, owners: Indices, model: RewardModel) -> None:
        """Train the MLP of `model` in place."""
        recipe, plan, is_group = self.recipe, self.spending.plan(TRAINING), self.method.name == "group"
        rows = np.arange(len(labels))
        objective = network_objective(
            segments, labels, np.ones(len(labels)), rows if is_group else owners, model
        )
        batch_size = recipe.batch_size if self.method.per_user and not is_group else 1
        rate, journal = recipe.learning_rate or NETWORK_RATE, Journal(self.folder, plan.name)
        if self.method.name in ("dp_sgd", "user_dp_sgd"):
            clipping, local = Clipping(recipe.clip or _NETWORK_CLIP), LocalTraining(batch_size=batch_size)
            server, randomness = Server(learning_rate=rate), self.spending.randomness
            FedAvg(plan, self.spending.count, clipping, local, server, randomness).fit(
                model.network, objective, journal
            )
            return
        gradients, weights = network_gradients(objective, model, batch_size), model.network.weights
        descent = Descent(self.mean(plan, len(weights), 2 * _NETWORK_CLIP), self.spending.randomness, rate)
        descent.fit(
            weights, grouped(gradients, owners) if is_group else gradients, int(owners[-1]) + 1, journal
        )

    def mean(self, plan: GaussianPlan, size: int, largest: float) -> PrivateMean:
        """The method's mechanism for gradients of length `size`, whose norm is at most about `largest`."""
        count, clip = self.spending.count, self.recipe.clip
        # Clipping trades noise for bias. This is near 1 where noise is small beside the sampling error.
        noise = plan.noise_multiplier / (plan.sampling_rate * math.sqrt(plan.rounds))
        calm = 1 / (1 + 4 * noise**2 * size / count)
        if self.method.name == "user_adaptive":
            return CentredMean(plan, count, size, clip or largest / 3, quantile=0.5 + 0.45 * calm)
        if self.method.name == "aup":
            return ConcentratedMean(plan, self.spending.test_plan(), count, size, clip or largest)
        if self.method.name == "user_dp_sgd":
            return ClippedMean(plan, count, clip or largest * (0.2 + 0.3 * calm))
        rows = self.method.labels_per_user if self.method.name == "group" else None
        return ClippedMean(plan, count, clip or largest * (0.5 + 0.6 * calm), rows or 1)

    def _descend(
        self, plan: GaussianPlan, x: Floats, labels: Vector, owners: Indices, start: Vector
    ) -> Vector:
        recipe, size = self.recipe, x.shape[1]
        if self.method.name == "group":
            gradients = grouped(linear_gradients(x, labels), owners)
        else:
            gradients = linear_gradients(x, labels, owners if self.method.per_user else None)
        # With one label to a unit, the count also tells how far the labels alone can overfit.
        l2 = (
            recipe.l2
            if recipe.l2 is not None
            else 0.0
            if self.method.per_user
            else size / (8 * self.spending.count)
        )
        rate = recipe.learning_rate or 1 / math.sqrt(size)
        descent = Descent(
            self.mean(plan, size, math.sqrt(size)), self.spending.randomness, rate, l2, recipe.l2 is None
        )
        weights = torch.tensor(start, dtype=torch.float32)
        descent.fit(weights, gradients, int(owners[-1]) + 1, Journal(self.folder, plan.name))
        return weights.double().numpy()

    def _thresholded(self, x: Floats, labels: Vector) -> Vector:
        """DP-IHT: step, choose the largest weights privately, fit their values privately, and again."""
        top, weights = self.spending.top_plan(), np.zeros(x.shape[1])
        for stage in range(top.rounds):
            journal = Journal(self.folder, f"{top.name}_{stage}")
            if saved := journal.restore():
                support = saved[1]["support"].numpy()
            else:
                scores, sensitivity = selection_scores(x, labels, weights, self.spending.count)
                support = top.release(
                    scores, sensitivity, stage, self.spending.randomness.generator(top.name, stage)
                )
                journal.save(1, {"support": torch.from_numpy(support)}, {})
            plan, columns = self.spending.plan(f"{TRAINING}_{stage}"), np.ascontiguousarray(x[:, support])
            values = self._descend(plan, columns, labels, np.arange(len(x)), weights[support])
            weights = np.zeros_like(weights)
            weights[support] = values
        return weights


def selection_scores(x: Floats, labels: Vector, weights: Vector, count: float) -> tuple[Vector, float]:
    """The size of each weight after a gradient step, and how far one comparison can move any. Sensitive."""
    # At zero weights every predicted chance is a half, which halves the largest residual.
    bound, support, total = (1.0 if weights.any() else 0.5), np.flatnonzero(weights), np.zeros(len(weights))
    with np.errstate(all="ignore"):
        residuals = np.nan_to_num(expit(x[:, support] @ weights[support]) - labels).clip(-bound, bound)
    for rows in row_blocks(*x.shape):
        total += weighted_sum(residuals[rows], x[rows].clip(-1, 1))
    step = THRESHOLD_STEP / count
    return np.abs(weights - step * total), step * bound
