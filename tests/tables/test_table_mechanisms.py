"""The mechanisms behind categories and discrete actions: their sensitivity, and what they let through."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import pdmbrl
from pdmbrl.models.actions import MixedActions
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.mechanisms import GaussianPlan
from pdmbrl.stages.shared.column_votes import with_kinds, with_values
from pdmbrl.stages.shared.constants import with_constants
from pdmbrl.stages.shared.records import Records
from pdmbrl.stages.shared.returns import returns_to_go
from pdmbrl.tasks.schema import Column, Schema
from tests.made_tables import write_rows
from tests.made_tasks import walk
from tests.references import gate_of
from tests.tiny_runs import run_train


def constants_gate(usual: float, exceptions: float) -> Gate:
    return gate_of(
        GaussianPlan("usual_values", "user", usual),
        GaussianPlan("constant_columns", "user", exceptions),
        count=2000,
    )


def test_a_value_that_one_owner_holds_is_never_selected_however_often_they_hold_it(tmp_path: Path) -> None:
    rows = [[f"u{user}", f"e{user}", "Common" if user % 2 else "COMMON", 0.5] for user in range(200)]
    rows += [["rare", f"r{episode}", "Secret", 0.5] for episode in range(300)]
    path = write_rows(tmp_path / "log.csv", [["user", "episode", "obs", "action"], *rows])
    records = Records(pdmbrl.load_trajectories(path, {"categorical": "obs"}))
    schema = Schema(observations=(Column(name="obs", kind="category"),), actions=(Column(name="action"),))
    plan = GaussianPlan("category_values", "user", 3.0)
    for seed in range(50):
        assert with_values(schema, gate_of(plan, seed=seed, records=records), math.log(1e-6)).observations[
            0
        ].values == ("common",)


@pytest.mark.parametrize(("reset_share", "period"), [(0.0, 12), (0.25, None)])
def test_a_count_that_something_resets_early_is_no_clock(tmp_path: Path, reset_share: float, period) -> None:
    rows = []
    for unit in range(400):
        reset = 17 if unit < 400 * reset_share else 99
        rows += [[unit, (step if step < reset else step - reset) % 12, 0.5] for step in range(26)]
    path = write_rows(tmp_path / "log.csv", [["episode", "obs", "action"], *rows])
    records = Records(pdmbrl.load_trajectories(path))
    gate = gate_of(GaussianPlan("column_kinds", "trajectory", 1.0), count=400, records=records)
    assert with_kinds(Schema.of_numbers(1, 1), gate, True).observations[0].period == period


def test_only_columns_without_exceptions_are_constant_and_one_unit_moves_each_vote_by_its_bound() -> None:
    units = np.repeat(np.arange(2000), 2)
    columns = {
        "obs_seven": np.where(np.arange(4000) % 5, 7.0, np.nan),
        "obs_zero": np.where(units % 2, 0.0, -0.0),
        "obs_tenth": ["0.1", "0.10"] * 2000,
        "obs_rare_flag": units < 40,
        "obs_rare_event": np.arange(4000) % 101 == 0,
        "obs_close": 1000 + 0.001 * (units % 2),
    }
    table = pd.DataFrame(columns | {"episode": units, "action": 0.5})
    keys, schema = {}, Schema.of_numbers(list(columns), 1)
    settled = with_constants(
        schema, constants_gate(8, 3).over(Records(pdmbrl.load_trajectories(table, keys)))
    )
    assert [column.constant for column in settled.observations] == [True] * 3 + [False] * 3

    class Heard(Gate):
        def tally(self, *query):
            answers.append((answer := super().tally(*query)) / query[-1])
            return answer

    answers, odd = [], table[:2].assign(episode=-1, **dict.fromkeys(columns, 3))
    for rows in (table, pd.concat([odd, table]).astype(dict.fromkeys(columns, str))):
        with_constants(
            schema, Heard(**vars(constants_gate(0, 0))).over(Records(pdmbrl.load_trajectories(rows, keys)))
        )
    assert [np.linalg.norm(answers[vote + 2] - answers[vote]) for vote in (0, 1)] == pytest.approx([1, 1])


def test_a_rare_flag_is_learned_and_a_value_beside_a_constant_steers_nothing(tmp_path: Path) -> None:
    patients = np.arange(8000) // 4
    seen, liver = np.random.default_rng(0).uniform(-1, 1, 8000), 1.0 * (patients < 60)
    rows = {"episode": patients, "obs_x": seen, "obs_liver": liver, "obs_c": 7, "obs_year": 2024}
    pd.DataFrame(rows | {"action": 0.3 + seen / 4 - 0.8 * liver}).to_csv(tmp_path / "log.csv", index=False)
    keys = (f"dataset={tmp_path / 'log.csv'}", "action_low=-1", "action_high=1", "method=bc")
    privacy = ("privacy.epsilon=1", "privacy.noise_seed=0", "prior.sampling_rate=1", "prior.rounds=60")
    policy = pdmbrl.load_policy(run_train(tmp_path / "run", *keys, *privacy).out)
    cases = [[0, 7, 2024], [1, 7, 2024], [0, 7.1, 2025], [0, 100, 2024], [0, 1e6, 2024]]
    usual, flagged, beside, far, farther = np.ravel(policy.predict([[0.5, *case] for case in cases])[0])
    assert flagged - usual == pytest.approx(-0.8, abs=0.25)
    assert beside == pytest.approx(usual, abs=0.05)
    assert far == pytest.approx(farther)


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
