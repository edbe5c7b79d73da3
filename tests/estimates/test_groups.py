"""Outcomes, groups and the holder's own rule, on logs whose truths are worked out by hand."""

import json
import math
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest

import pdmbrl
from pdmbrl import UserError
from pdmbrl.cli.main import main
from pdmbrl.estimates import judging
from pdmbrl.estimates.groups import Grouping
from pdmbrl.estimates.own_rule import OwnRule
from pdmbrl.estimates.queries import requests
from pdmbrl.models.judgement import GroupJudgement
from pdmbrl.pipeline import estimating
from pdmbrl.pipeline.grouping import in_words
from pdmbrl.privacy.budget import Budget, Request
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.reports.verdicts import harm_warnings
from pdmbrl.stages.shared.records import Records
from pdmbrl.stages.shared.tails import measure_tails
from pdmbrl.tasks.schema import Column, Schema

COLUMNS = {"obs": ["age", "frail"], "action": ["dose", "call"], "episode": "visit", "terminated": "done"}
BOTH = {"dose": 3, "call": "phone"}


def logs(people, seed=0):
    """A call by phone pays 1, but costs the frail 2. A dose costs itself, and the frail never get over 4."""
    rng = np.random.default_rng(seed)
    frail, phoned = rng.random(people) < 0.1, rng.random(people) < 0.5
    dose = rng.uniform(0, 1, people) * np.where(frail, 4, 8)
    return pd.DataFrame(
        {
            "visit": np.arange(people),
            "age": rng.uniform(20, 90, people).round(),
            "frail": frail.astype(int),
            "site": rng.choice(["North", " north", "South", ""], people),
            "dose": dose,
            "call": np.where(phoned, "phone", "none"),
            "reward": phoned * np.where(frail, -2, 1) + rng.normal(0, 0.3, people),
            "cost": dose + rng.normal(0, 0.3, people),
            "fell": np.where(rng.random(people) < 0.05 + 0.2 * phoned, "yes", ""),
            "done": 1,
        }
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    config = pdmbrl.TrainConfig(
        out=tmp_path_factory.mktemp("groups") / "run",
        method="bc",
        columns=COLUMNS,
        action_values={"call": ["none", "phone"]},
        action_low=0,
        action_high=8,
        prior={"rounds": 2, "sampling_rate": 1},
        privacy={"epsilon": 8},
    )
    return pdmbrl.train(config, data=logs(200, 99).drop(columns=["site", "cost", "fell"])).out


@pytest.fixture
def judged(run, tmp_path):
    def judge(table, **keys):
        privacy, columns = {"epsilon": 8, "noise_seed": 0}, COLUMNS | keys.pop("columns", {})
        config = pdmbrl.EstimateConfig(
            run, privacy=privacy, out=tmp_path / "out", columns=columns, population="later", **keys
        )
        return pdmbrl.estimate(config, data=table)

    return judge


def holds(figures, truth, logged):
    ends = (figures.low, figures.high), (figures.logged_low, figures.logged_high)
    pairs = zip((*ends, (figures.gain_low, figures.gain_high)), (truth, logged, truth - logged), strict=True)
    return all(-math.inf < low < value < high < math.inf for (low, high), value in pairs)


def test_a_rule_that_helps_most_and_harms_a_tenth_is_better_and_flagged(run, tmp_path, capsys):
    logs(8000).to_csv(path := tmp_path / "later.csv", index=False)
    keys = [f"run={run}", f"dataset={path}", "columns.episode=visit", "population=later", "privacy.epsilon=8"]
    keys += ["outcomes=cost,fell", "by=frail", "rule.dose=3", "rule.call=phone", f"out={tmp_path / 'out'}"]
    assert main(["estimate", *keys, "privacy.noise_seed=0", "json=true"]) == 0
    stated = json.loads(capsys.readouterr().out)
    found = pdmbrl.Judgement.model_validate(stated["runs"][0])
    assert (stated["groups"], stated["outcomes"]) == (
        found.model_dump()["groups"],
        found.model_dump()["outcomes"],
    )
    assert [(name, each.verdict, each.may_be_harmed) for name, each in found.groups.items()] == [
        ("0", "better", False),
        ("1", "worse", True),
    ]
    assert found.verdict == "better"
    assert holds(found, 0.7, 0.35)
    assert holds(found.groups["0"], 1, 0.5)
    assert holds(found.groups["1"], -2, -1)
    assert holds(found.outcomes["cost"], 3, 3.8)
    assert holds(found.outcomes["fell"], 0.25, 0.15)
    assert holds(found.groups["1"].outcomes["cost"], 3, 2)
    text = " ".join((tmp_path / "out/release/statement.txt").read_text().split())
    assert 'WARNING: by frail, it may harm the group "1".' in text
    assert "their figures need not add up" in text
    assert 0 < stated["details"]["threshold_delta"] < stated["delta"]
    # The run's own policy was not judged, so its report must not show these figures.
    with pytest.raises(UserError, match="does not judge the policy"):
        pdmbrl.report(pdmbrl.ReportConfig(run, out=tmp_path / "report.html", estimate=tmp_path / "out"))


def test_two_spellings_of_a_column_are_one_outcome_and_two_like_columns_are_two(judged):
    table = logs(500).assign(**{"cost %": 1.0})
    result = judged(table, outcomes="fell,cost,FELL,cost %,Age,age", limits={"Fell": 1})
    assert list(result.outcomes) == ["fell", "cost", "cost %", "Age"]
    assert list(result.limits) == ["fell"]


def test_figures_stay_within_what_is_public(judged):
    table = logs(1500)
    table["reward"] = 1.0 * ((table.call == "phone") | (table.index % 50 > 0))
    result = judged(table, rule=BOTH | {"dose": 0}, outcomes="dose", return_range=(0, 1))
    (found,) = result.runs
    assert found.estimate <= found.high == 1
    assert found.gain_low <= found.gain <= found.gain_high <= 1 - found.logged_low + 1e-5
    assert 0 == found.outcomes["dose"].low <= found.outcomes["dose"].estimate


@pytest.mark.parametrize(
    ("gain", "high", "words"),
    [
        (-2, -1, "show a loss"),
        (-1, 1, "lean to harm"),
        (1, 2, "cannot rule it out"),
        (None, 9, "cannot rule"),
    ],
)
def test_a_flag_says_how_strong_its_evidence_is_and_names_a_one_as_yes(gain, high, words):
    group = GroupJudgement.model_construct(gain=gain, gain_high=high, may_be_harmed=True, reasons=[])
    schema = Schema(observations=(Column(name="Frail").with_values((0, 1)),), actions=(Column(name="dose"),))
    judgement = in_words(pdmbrl.Judgement.model_construct(by="frail", groups={"1": group}), schema)
    assert words in harm_warnings(judgement)[0].partition('For "yes"')[2]


def test_a_dose_that_one_group_never_had_is_flagged_there(judged):
    result = judged(logs(8000), by="frail", rule={"dose": 6, "call": "'none' if frail else 'phone'"})
    most, frail = result.groups.values()
    assert (most.verdict, most.may_be_harmed) == ("better", False)
    assert (frail.estimate, frail.may_be_harmed) == (None, True)
    assert frail.beyond_logs > 0.8


def test_groups_go_by_the_first_row_and_name_no_lone_value(judged):
    table = logs(6000).assign(visit=np.arange(6000) // 2, done=[0, 1] * 3000, patient=np.arange(6000) // 6)
    table.loc[1::2, "site"] = "later"
    table.loc[:5, "site"] = "Ann's own ward"
    result = judged(table, by="Site", rule=BOTH, columns={"user": "patient"})
    shares = {name: group.share for name, group in result.groups.items()}
    assert shares == pytest.approx({"north": 0.5, "south": 0.25, "(blank)": 0.25}, abs=0.06)
    assert not any(b"own ward" in path.read_bytes() for path in (result.out / "release").iterdir())


def test_a_test_makes_groups_and_an_estimate_resumes_only_on_the_same_outcomes(judged, monkeypatch):
    table, keys = logs(3000), {"by": "age >= 69", "outcomes": ["cost"], "rule": BOTH, "resume": True}
    table.loc[:599, "age"] = np.nan
    with monkeypatch.context() as patch:
        patch.setattr(estimating, "publish", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            judged(table, **keys)
    with pytest.raises(UserError, match="content of the dataset has changed"):
        judged(table.assign(cost=1), **keys)
    shares = {name: group.share for name, group in judged(table, **keys).groups.items()}
    assert shares == pytest.approx({"no": 0.55, "yes": 0.25, "(blank)": 0.2}, abs=0.04)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"by": "age"}, "has 7. values.*by='age >= 65'"),
        ({"by": "call"}, "is read as action"),
        ({"by": "reward"}, "is read as reward"),
        ({"by": "ward"}, "no column 'ward'"),
        ({"outcomes": "site"}, "'site'.*holds"),
        ({"limits": {" ": 1}}, "names no column"),
        ({"limits": {"cost": 1, "Cost": 2}}, "name the same column"),
        ({"rule": {"offer": 1}}, "Choose from 'dose', 'call'"),
        ({"rule": {"dose": 9}}, "from 0 to 8"),
        ({"rule": {"call": "letter"}}, "one of 'none', 'phone'"),
        ({"rule": {"dose": "sqrt(age - 50)"}}, "gives no value"),
        ({"rule": {"dose": "dose * 2"}}, "names 'dose'"),
    ],
)
def test_a_mistake_is_refused_before_the_charge(judged, tmp_path, keys, message):
    with pytest.raises(UserError, match=message):
        judged(logs(500), **keys)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("rule", "column", "expected"),
    [
        ({"Dose": "age / 5"}, 0, [6, 8]),
        ({"call": "Phone"}, 1, ["phone", "phone"]),
        ({"call": "where(age > 50, phone, none)"}, 1, ["none", "phone"]),
        ({"call": "'none' if frail else 'phone'"}, 1, ["phone", "none"]),
    ],
)
def test_a_rule_sets_its_own_columns_and_leaves_the_others_to_the_policy(run, rule, column, expected):
    policy, seen = pdmbrl.load_policy(run), {"age": [30, 80], "frail": [0, 1]}
    actions = OwnRule(policy, rule).predict(seen)[0]
    assert actions[:, column].tolist() == expected
    assert actions[:, 1 - column].tolist() == policy.predict(seen)[0][:, 1 - column].tolist()


@dataclass(frozen=True)
class Listening(Gate):
    """Hears each question's exact sum, and answers from `told` if that is given."""

    heard: list = field(default_factory=list)
    told: list | None = None

    def noised_sum(self, name, question):
        self.heard.append((name, question.sensitivity, self.clipped_sum(question, np.arange(0), None)))
        return (self.told or self.heard)[len(self.heard) - 1][2].copy()


def test_an_owner_in_every_group_moves_no_mechanism_past_its_sensitivity(run):
    policy, table = pdmbrl.load_policy(run), logs(1800).assign(patient=np.arange(1800) // 2)
    heavy = logs(300, 1).assign(visit=np.arange(2000, 2300), patient=-1, reward=1e6, cost=-1e6)
    plans = Budget(8.0, 1e-5, "user").divide(requests([policy.schema], 900, 8.0, 1, True))
    yardstick = judging.Yardstick(outcomes=("cost",), grouping=Grouping("site", None, -20.0))
    case, columns = judging.Case("", "0" * 64, policy), COLUMNS | {"user": "patient", "categorical": "call"}

    def heard(rows, told=None):
        data = pdmbrl.load_trajectories(rows, columns, measures=["cost"], group="site")
        gate = Listening(None, plans, 900, told=told).within("estimate_")
        return gate.heard, judging.judge([case], Records(data), yardstick, gate)

    before, released = heard(table)
    after, same = heard(pd.concat([table, heavy]), before)
    moves = [
        (name, np.linalg.norm(new - old) / bound)
        for (name, bound, old), (_, _, new) in zip(before, after, strict=True)
    ]
    assert max(move for _, move in moves) <= 1 + 1e-6
    assert {name for name, move in moves if move > 0.05} >= {
        f"group_{n}" for n in ("names", "return", "gain")
    }
    assert same == released
    assert len(released[0].groups) == 3


def test_noise_seldom_makes_a_far_octave_of_the_tail():
    values = np.random.default_rng(0).uniform(0.5, 1, (50, 20))
    plans = Budget(40.0, 1e-5, "user").divide([Request("tail")])
    edges = [
        measure_tails(values, np.ones(20), np.ones(20), Gate(None, plans, 50, Randomness(seed)), "tail").edges
        for seed in range(200)
    ]
    assert np.min(edges) == 1
    assert np.mean(np.greater(edges, 4)) < 0.002
