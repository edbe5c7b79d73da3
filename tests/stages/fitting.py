"""Running stages in memory, at a given noise."""

from pdmbrl.models.world import Spaces
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.mechanisms import GaussianPlan
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.stages.runner import run_stages
from pdmbrl.stages.shared.records import Records
from pdmbrl.stages.stage import Given, requests_of

SPACES = Spaces(2, (-1.0,), (1.0,))


def gate_for(stages, data, noise=2.0, seed=0):
    plans = {
        r.name: GaussianPlan(r.name, "user", noise, r.sampling_rate, r.rounds) for r in requests_of(stages)
    }
    return Gate(records := Records(data), plans, records.count, Randomness(seed))


def fit(stages, data, spaces=SPACES, **noise):
    return run_stages(stages, gate_for(stages, data, **noise), Given(spaces))
