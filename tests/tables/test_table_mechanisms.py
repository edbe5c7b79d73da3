"""The mechanisms behind categories and discrete actions: their sensitivity, and what they let through."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch

import pdmbrl
from pdmbrl.models.actions import MixedActions
from pdmbrl.privacy.plans import GaussianPlan
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.privacy.selection import NamesPlan, NoisedNames
from pdmbrl.privacy.tallies import NoisedTallies
from pdmbrl.tasks.schema import Column, Schema
from pdmbrl.world.records import Records
from pdmbrl.world.returns import returns_to_go
from pdmbrl.world.settling import with_values
from tests.made_tables import write_rows
from tests.made_tasks import walk


def tallies(noise: float, rounds: int = 1) -> NoisedTallies:
    return NoisedTallies(GaussianPlan("table", "user", noise, rounds=rounds), Randomness(0))


@pytest.mark.parametrize("size", [0.01, 1.0, 1e30, math.inf, math.nan])
def test_one_unit_moves_a_tally_by_at_most_its_bound(size: float) -> None:
    rng = np.random.default_rng(0)
    units, bins, values = rng.integers(20, size=500), rng.integers(7, size=500), rng.normal(size=(500, 3))
    values[units == 4] *= size
    whole, without = (tallies(0).ask(units[k], bins[k], values[k], 7, 2.0) for k in (units >= 0, units != 4))
    own = np.zeros((7, 3))
    np.add.at(own, bins[units == 4], np.nan_to_num(values[units == 4], posinf=0, neginf=0))
    assert np.linalg.norm(whole - without) == pytest.approx(min(2.0, np.linalg.norm(own)), rel=1e-6, abs=1e-9)


def test_every_bin_gets_the_stated_noise_and_no_query_is_free() -> None:
    asked = tallies(3.0)
    answer = asked.ask(np.zeros(1, int), np.zeros(1, int), np.zeros((1, 2)), 5000, 2.0)
    assert answer.std() == pytest.approx(6.0, rel=0.03)
    with pytest.raises(ValueError, match="does not cover"):
        asked.ask(np.zeros(1, int), np.zeros(1, int), np.zeros((1, 2)), 5, 2.0)


def test_a_value_that_one_owner_holds_is_never_selected_however_often_they_hold_it(tmp_path: Path) -> None:
    rows = [[f"u{user}", f"e{user}", "Common" if user % 2 else "COMMON", 0.5] for user in range(200)]
    rows += [["rare", f"r{episode}", "Secret", 0.5] for episode in range(300)]
    path = write_rows(tmp_path / "log.csv", [["user", "episode", "obs", "action"], *rows])
    records = Records(pdmbrl.load_trajectories(path, {"categorical": "obs"}))
    schema = Schema(observations=(Column(name="obs", kind="category"),), actions=(Column(name="action"),))
    plan = NamesPlan(GaussianPlan("values", "user", 3.0), 12, math.log(1e-6))
    for seed in range(50):
        assert with_values(schema, records, NoisedNames(plan, Randomness(seed))).observations[0].values == (
            "common",
        )


def test_returns_stay_within_their_episodes() -> None:
    data = walk(30)
    rewards = data.rewards.astype(float)
    expected = [
        sum(0.9**ahead * reward for ahead, reward in enumerate(rewards[row:stop]))
        for first, stop in zip(data.offsets, data.offsets[1:], strict=False)
        for row in range(first, stop)
    ]
    np.testing.assert_allclose(returns_to_go(data, rewards, 0.9), expected)


def test_mixed_actions_come_back_as_they_were_and_a_rare_one_is_out_of_reach() -> None:
    columns = Column(name="a").with_values([5, 1, 20]), Column(name="b"), Column(name="c").with_values("xy")
    coder = MixedActions([1, -2, 0], [20, 2, 1], Schema(observations=(Column(name="o"),), actions=columns))
    actions = torch.tensor([[20.0, 0.5, 0.0], [1.0, -2.0, 1.0], [5.0, 1.0, 1.0]])
    torch.testing.assert_close(coder.restore(coder.choices(actions)), actions)
    prior = torch.tensor([[0.0, *np.log([0.6, 0.3, 0.097, 0.001, 0.001, 0.001])]]).float()
    wishes = torch.tensor([[0.0, -1, -1, 0.5, 1, 1, 1]])
    assert coder.restore(coder.corrected(prior, wishes)).tolist() == [[5.0, 0.0, 0.0]]
