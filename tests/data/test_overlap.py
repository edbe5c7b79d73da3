from dataclasses import replace

import numpy as np

from pdmbrl.data.trajectories.demo import pendulum_demo
from pdmbrl.data.trajectories.overlap import shares_records
from pdmbrl.world.records import Records


def rounded(episodes, seed):
    data = pendulum_demo(episodes, seed)
    return replace(data, observations=data.observations.round(2), actions=data.actions.round(2))


def test_rounded_rows_that_meet_by_chance_are_no_shared_records():
    one, other = rounded(300, 0), rounded(300, 1)
    rows = [set(map(bytes, np.hstack([data.observations, data.actions]))) for data in (one, other)]
    assert len(rows[0] & rows[1]) > 100
    assert not shares_records(one, other)
    assert shares_records(one, Records(one).of_units(np.arange(300) < 5).data)
