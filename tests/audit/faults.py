"""Faults to plant in the real pipeline, each with words of the finding that it must draw.

Each is planted by a function that is given `setattr`, or something like it.
"""

import numpy as np

from pdmbrl.privacy import gate
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.mechanisms import NamesPlan
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.stages.shared.records import Records

NOISE, SAMPLE, SUM, MEAN = gate.gaussian_noise, gate.poisson_sample, Gate.clipped_sum, Gate.mean


def scaled_noise(factor, name=""):
    def noise(plan, *arguments):
        return NOISE(plan, *arguments) * (factor if plan.name.startswith(name) else 1)

    return lambda patch: patch(gate, "gaussian_noise", noise)


def same_noise(patch):
    def noise(plan, sensitivity, shape, rng):
        return NOISE(plan, sensitivity, shape, Randomness(7).generator(plan.name))

    patch(gate, "gaussian_noise", noise)


def counted_twenty_times(patch):
    def clipped_sum(self, question, *drawn):
        return SUM(self, question, *drawn) * (20 if question.population else 1)

    patch(Gate, "clipped_sum", clipped_sum)


def twice_the_rate(patch):
    patch(gate, "poisson_sample", lambda population, rate, rng: SAMPLE(population, min(1, 2 * rate), rng))


def episodes_as_units(patch):
    patch(Records, "episode_units", property(lambda records: np.arange(records.data.episodes)))


def exact_count(patch):
    patch(Gate, "noised_count", lambda self, event, count: float(count))


def statistic_past_the_gate(patch):
    def mean(self, name, blocks, bound):
        answer = MEAN(self, name, blocks, bound)
        return answer + np.tanh(np.nanstd(self.records.data.observations)) * (name == "whitening")

    patch(Gate, "mean", mean)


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
    "a statistic past the mechanisms": (statistic_past_the_gate, "depends on the records"),
    "training on the set-aside units": (training_on_everyone, "reads the units that are set aside"),
    "0.8 of the names' threshold": (lower_threshold, "too low for its delta"),
    "every stored next observation used": (trusted_next_observations, "another's first state"),
}
