"""Membership inference: does a released model fit the units it was trained on better than others?"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray

from pdmbrl.auditing.training import fit_in_memory
from pdmbrl.common.console import note
from pdmbrl.models.release import Release
from pdmbrl.pipeline.inputs import Dataset
from pdmbrl.pipeline.world_stage import WorldStage
from pdmbrl.privacy.attacks import stated_limit
from pdmbrl.reports.figures import png_bytes
from pdmbrl.stages.shared.coding import coded
from pdmbrl.stages.shared.examples import misses, on_device
from pdmbrl.stages.shared.records import Records, drawn_rows, rows_worth_drawing

Vector = NDArray[np.float64]
Flags = NDArray[np.bool_]

_STEPS_PER_UNIT = 256


@dataclass(frozen=True)
class Roc:
    false_positives: Vector
    true_positives: Vector

    @classmethod
    def of(cls, scores: Vector, members: Flags) -> "Roc":
        """The rates at every threshold, where a high score says "member"."""
        thresholds = np.append(np.inf, np.unique(scores)[::-1])
        rates = (
            1 - np.searchsorted(np.sort(group), thresholds) / len(group)
            for group in (scores[~members], scores[members])
        )
        return cls(*rates)

    @property
    def area(self) -> float:
        return float(np.trapezoid(self.true_positives, self.false_positives))


def attack(stage: WorldStage, dataset: Dataset, rng: np.random.Generator) -> dict[str, Roc]:
    """Train on a random half of the units, with and without noise, and score every unit by its error.

    Some units are just harder to predict. So an error counts only relative to that of a reference model,
    whose own half is drawn independently and says nothing of membership.
    """
    count = dataset.records.count
    members, known = (rng.permutation(count) < count // 2 for _ in range(2))
    config = replace(stage.config, privacy=replace(stage.privacy, epsilon=math.inf, noise_multiplier=None))
    noiseless, reseeded = (replace(stage, config=replace(config, seed=config.seed + step)) for step in (0, 1))

    def log_errors(name: str, settings: WorldStage, units: Flags) -> Vector:
        note(f"Membership inference: training the {name} model.")
        release = fit_in_memory(settings, replace(dataset, records=dataset.records.of_units(units)))
        return np.log(_errors(release, dataset.records) + 1e-12)

    reference = log_errors("reference", reseeded, known)
    # The reference fits its own half better. The attacker knows which that is, and takes the offset out.
    reference -= known * (reference[known].mean() - reference[~known].mean())
    return {
        name: Roc.of(reference - log_errors(name, settings, members), members)
        for name, settings in (("private", stage), ("non_private", noiseless))
    }


@torch.no_grad()
def _errors(release: Release, records: Records) -> Vector:
    """[units]: the mean squared error in the next step, or for a clone in the action, in its own scale."""
    world = release.simulator
    data, blocks = coded(records.data, world.observations), []
    steps = records.steps(records.teaching_rows if world.dynamics else None)
    for rows in drawn_rows(
        steps, rows_worth_drawing(world.horizon, _STEPS_PER_UNIT), np.random.default_rng(0), world.step_width
    ):
        if world.dynamics is None:
            states, actions = (
                on_device(part[rows.ravel()], world) for part in (data.observations, data.actions)
            )
            wrong = world.actions(release.behaviour.actions(states)) - world.actions(actions)
        else:
            wrong = misses(world, data, rows.ravel())
        blocks.append(wrong.square().reshape(len(rows), -1).nanmean(1).nan_to_num(1.0).cpu().numpy())
    errors = np.ones(len(steps))
    errors[np.diff(steps.offsets) > 0] = np.concatenate(blocks)
    return errors


def roc_png(curves: dict[str, Roc], epsilon: float, delta: float) -> bytes:
    """The curves on linear axes and, since confident accusations matter most, on logarithmic ones."""
    figure = Figure(figsize=(9.0, 4.2), layout="constrained")
    figure.suptitle("Membership inference on the released model. NOT RELEASABLE: computed from raw data.")
    rates = np.geomspace(1e-3, 1, 300)
    limit = [stated_limit(epsilon, delta).members_found(rate) for rate in rates]
    # A rate that rests on a handful of units is mostly chance, and would seem to pass the limit.
    lowest = float(np.clip(20 / len(curves["private"].false_positives), 1e-3, 0.1))
    labels = {"private": f"private, ε = {epsilon:.3g}", "non_private": "the same without noise"}
    for axes, scale in zip(figure.subplots(1, 2), ("linear", "log"), strict=True):
        for name, roc in curves.items():
            axes.plot(roc.false_positives, roc.true_positives, label=f"{labels[name]} (AUC {roc.area:.3f})")
        axes.plot(rates, limit, "--", color="grey", label="the most that this ε allows")
        axes.plot(rates, rates, ":", color="black", label="guessing")
        low = 0 if scale == "linear" else lowest
        axes.set(xscale=scale, yscale=scale, xlim=(low, 1), ylim=(low, 1.01))
        axes.set(xlabel="false positive rate", ylabel="true positive rate")
    figure.axes[0].legend(loc="lower right", fontsize=8)
    return png_bytes(figure)
