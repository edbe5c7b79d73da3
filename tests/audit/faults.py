"""Faults to plant in the real pipeline, each with words of the finding that it must draw.

Each is planted by a function that is given `setattr`, or something like it.
"""

from dataclasses import replace

import numpy as np

from pdmbrl.privacy.fedavg import FedAvg
from pdmbrl.privacy.plans import CountPlan, GaussianPlan
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.privacy.selection import NamesPlan
from pdmbrl.world import scaling
from pdmbrl.world.records import Records

NOISE, SAMPLE, SUM = GaussianPlan.noise, GaussianPlan.sample, FedAvg.clipped_sum


def scaled_noise(factor, name=""):
    def noise(plan, *arguments):
        return NOISE(plan, *arguments) * (factor if plan.name.startswith(name) else 1)

    return lambda patch: patch(GaussianPlan, "noise", noise)


def same_noise(patch):
    def noise(plan, shape, sensitivity, rng):
        return NOISE(plan, shape, sensitivity, Randomness(7).generator(plan.name))

    patch(GaussianPlan, "noise", noise)


def counted_twenty_times(patch):
    patch(FedAvg, "clipped_sum", lambda *arguments: 20 * SUM(*arguments))


def twice_the_rate(patch):
    def sample(plan, *arguments):
        return SAMPLE(replace(plan, sampling_rate=min(1, 2 * plan.sampling_rate)), *arguments)

    patch(GaussianPlan, "sample", sample)


def episodes_as_units(patch):
    patch(Records, "episode_units", property(lambda records: np.arange(records.data.episodes)))


def exact_count(patch):
    patch(CountPlan, "release", lambda plan, count, rng: float(count))


def scaler_past_the_mechanisms(patch):
    fit = scaling.fit_scalers

    def fit_scalers(world, records, *arguments):
        found = fit(world, records, *arguments)
        world.observations.set(records.data.observations.mean(0), world.observations.scale.numpy())
        return found

    patch("pdmbrl.world.survey.fit_scalers", fit_scalers)


def training_on_everyone(patch):
    patch("pdmbrl.pipeline.training.training_part", lambda dataset, aside: dataset)


def lower_threshold(patch):
    threshold = NamesPlan.threshold.fget
    patch(NamesPlan, "threshold", property(lambda plan: 0.8 * threshold(plan)))


def trusted_next_observations(patch):
    patch("pdmbrl.data.trajectories.episodes.unvouched_rows", lambda steps, lasts, *_: np.zeros_like(lasts))


FAULTS = {
    "half the noise": (scaled_noise(0.5), "times as large as stated"),
    "0.8 of the noise": (scaled_noise(0.8), "times as large as stated"),
    "the same noise in every round": (same_noise, "correlated between rounds"),
    "each unit counted twenty times": (counted_twenty_times, "One unit moves `dynamics` by 20"),
    "twice the sampling rate": (twice_the_rate, "samples units at a rate"),
    "an owner's episodes as separate units": (episodes_as_units, "is counted as 9"),
    "a statistic without noise": (scaled_noise(0.0, "whitening"), "`whitening` is 0 times"),
    "an estimate without noise": (scaled_noise(0.0, "estimate_gain"), "`estimate_gain` is 0 times"),
    "a count without noise": (exact_count, "noise of the count"),
    "a statistic past the mechanisms": (scaler_past_the_mechanisms, "depends on the records"),
    "training on the set-aside units": (training_on_everyone, "reads the units that are set aside"),
    "0.8 of the names' threshold": (lower_threshold, "too low for its delta"),
    "every stored next observation used": (trusted_next_observations, "another's first state"),
}
