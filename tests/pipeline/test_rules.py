import json
import re
import shutil

import numpy as np
import onnxruntime
import pytest
import torch

import pdmbrl
from pdmbrl.cli.main import main
from pdmbrl.models.actions import action_coder
from pdmbrl.models.allowed import affordable_states
from pdmbrl.models.encoder import Encoder
from pdmbrl.models.rule_table import RuleTable
from pdmbrl.policy.rule_tree import fit_rules
from pdmbrl.runs.folder import RunFolder
from pdmbrl.tasks.schema import Column, Schema
from tests.made_clinic import DRUGS, WARDS, clinic_rows, train_on_clinic
from tests.made_tables import write_rows

ROWS = 4000


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    keys = ("policy.choice=clone", "allowed=dose <= 3 or ward != '007'")
    return train_on_clinic(tmp_path_factory.mktemp("clinic"), *keys)


@pytest.fixture(scope="module")
def explained(clinic):
    return pdmbrl.explain(pdmbrl.ExplainConfig(clinic, clinic.with_name("rules"), rules=6))


def protocol(temp, hour, ward):
    """Doses and places among the drugs, by rules with round numbers."""
    dose = np.where(ward == 1, 2.0, np.where(temp >= 38.5, 8.0, 4.0))
    return dose, (hour % 24 >= 15) & (ward != 1)


@pytest.fixture(scope="module")
def fitted(clinic):
    rng, policy = np.random.default_rng(0), pdmbrl.load_policy(clinic)
    states = np.column_stack([rng.normal(38, 1, ROWS), rng.uniform(0, 24, ROWS), rng.integers(3, size=ROWS)])
    actions = np.column_stack(protocol(*states.T))
    return policy.with_rules(fit_rules(states.astype("f"), actions.astype("f"), policy, 12))


def patients():
    """Some stand on a threshold, some are blank, and some are of a ward that no log has."""
    rng = np.random.default_rng(1)
    temps = np.where(rng.random(ROWS) < 0.1, np.nan, rng.normal(38, 1.5, ROWS).round(1))
    wards = rng.choice(np.array([*WARDS, "new", None], object), ROWS)
    return {"Body temp": temps, "step": rng.integers(-24, 48, ROWS) * 1.0, "ward": wards}


def as_printed(table, patient):
    """Follows the text as a reader would, and shares no code with the policy."""
    notes = " ".join(table.notes)
    blanks = dict(re.findall(r"(Body temp|step) = ([-\d.]*\d)", notes))
    names = {"temp": patient["Body temp"], "step": patient["step"], "ward": patient["ward"]}
    names["temp"] = float(blanks.get("Body temp", 0)) if np.isnan(names["temp"]) else names["temp"]
    names["step"] %= 24 if "step is taken modulo 24" in notes else np.inf

    def python(text):
        text = text.replace("Body temp", "temp").replace(" = ", " == ")
        return re.sub(r"\b007\b", "'007'", text).replace("otherwise", "True").replace("always", "True")

    rule = next(rule for rule in table.rules if eval(python(rule.when), names))
    dose, drug = re.fullmatch(r"dose = (.+), drug = '?(.+?)'?", rule.then).groups()
    assert "dose is held between 0.5 and 9." in notes
    assert "dose <= 3 or ward != '007'" in notes
    most = 3 if patient["ward"] in ("007", None) else 9
    return min(max(eval(python(dose), names), 0.5), most), drug


def assert_acts_as_printed(policy, table):
    given = patients()
    printed = [
        as_printed(table, dict(zip(given, row, strict=True))) for row in zip(*given.values(), strict=True)
    ]
    actions = policy.predict(given)[0]
    np.testing.assert_allclose(actions[:, 0].astype(float), [dose for dose, _ in printed], atol=1e-4)
    assert list(actions[:, 1]) == [drug for _, drug in printed]


def test_rules_with_round_numbers_are_found_again_with_no_rule_to_spare(fitted):
    table = RuleTable.of(fitted)
    assert len(table.rules) == 5
    assert set(re.findall(r"[<=] ([\d.]+)", " ".join(rule.when for rule in table.rules))) == {
        "38.5",
        "15",
        "007",
    }
    temp, hour, ward = np.array(np.meshgrid([38.4, 38.5], [14, 15, 39], range(3))).reshape(3, -1)
    actions = fitted(torch.tensor(np.column_stack([temp, hour, ward]), dtype=torch.float32))
    np.testing.assert_array_equal(actions, np.column_stack(protocol(temp, hour, ward)))
    assert_acts_as_printed(fitted, table)


def test_an_amount_that_follows_a_number_is_one_rule(clinic):
    policy, temp = pdmbrl.load_policy(clinic), np.random.default_rng(0).uniform(36, 40, ROWS)
    states = np.column_stack([temp, 0 * temp, 0 * temp]).astype("f")
    rules = fit_rules(states, np.column_stack([1.5 * temp - 52, 0 * temp]).astype("f"), policy, 12)
    (rule,) = RuleTable.of(policy.with_rules(rules)).rules
    assert (rule.when, rule.then) == ("always", "dose = 1.5 * Body temp - 52, drug = none")


def test_a_large_category_is_split_into_sets_and_listed_amounts_keep_their_digits():
    shops, doses = (
        Column(name="shop").with_values(range(100, 140)),
        Column(name="dose").with_values([0.1, 0.7]),
    )
    schema = Schema(observations=(shops,), actions=(doses,))
    coder = action_coder([0.1], [0.7], schema)
    policy = pdmbrl.Policy(Encoder(schema, coder), coder, None)
    states = np.random.default_rng(0).integers(100, 140, (ROWS, 1)).astype("f")
    rules = policy.with_rules(fit_rules(states, np.where(states % 9, 0.1, 0.7).astype("f"), policy, 12))
    first, last = RuleTable.of(rules).rules
    rare = "{108, 117, 126, 135}"
    assert {(first.when, first.then)} < {
        (f"shop in {rare}", "dose = 0.7"),
        (f"shop not in {rare}", "dose = 0.1"),
    }
    assert last.then != first.then
    assert rules.predict({"shop": [117, 118, 999]})[0][:, 0].tolist() == [0.7, 0.1, 0.1]


def test_a_column_of_yes_and_no_is_printed_one_way():
    flags = tuple(Column(name=name).with_values((0, 1)) for name in ("grows", "hurt"))
    schema = Schema(observations=flags, actions=(Column(name="plan").with_values([1, 2, 3]),))
    coder = action_coder([1], [3], schema)
    policy = pdmbrl.Policy(Encoder(schema, coder), coder, None)
    states = (np.random.default_rng(0).random((ROWS, 2)) < (0.2, 0.7)).astype("f")
    states[:20] = -1
    plans = np.where(states[:, :1] == 1, 1, np.where(states[:, 1:] == 1, 2, 3)).astype("f")
    rules = policy.with_rules(fit_rules(states, plans, policy, 12))
    table = RuleTable.of(rules)
    conditions = {part for rule in table.rules[:-1] for part in rule.when.split(" and ")}
    assert conditions <= {f"{name} = {word}" for name in ("grows", "hurt") for word in ("yes", "no")}
    assert "Where it is still blank, or has a third value, grows = no, hurt = yes." in table.notes
    assert rules.predict({"grows": [None, "yes"], "hurt": [None, "no"]})[0][:, 0].tolist() == [2, 1]


def test_a_costly_rule_is_watched_at_fewer_states(clinic):
    policy = pdmbrl.load_policy(clinic)
    costly = policy.keeping(" and ".join(f"dose <= step + {number}" for number in range(150)))
    assert affordable_states(costly.allowed) < 4000 < 12_000 < affordable_states(policy.allowed)


def test_what_is_printed_is_what_acts_and_the_agreement_is_as_stated(clinic, explained):
    rules, policy = pdmbrl.load_policy(explained.out), pdmbrl.load_policy(clinic)
    assert 1 < len(explained.rules) <= 6
    assert sum(rule.share for rule in explained.rules) == pytest.approx(1, abs=1e-3)
    assert (explained.out / "release/rules.txt").read_text() == f"{explained.text}\n"
    assert_acts_as_printed(rules, explained)
    world, agreed = pdmbrl.load_world_model(explained.out, seed=5), []
    states, running = torch.tensor(world.reset(1000)), torch.ones(1000, dtype=torch.bool)
    for _ in range(world.horizon):
        apart = (rules(states) - policy(states)).abs()
        agreed += ((apart[:, 0] <= 0.05 * 8.5) & (apart[:, 1] == 0))[running].tolist()
        step = world.step(states, rules(states))
        states, running = step.next_observations, running & ~step.terminated
    assert explained.agreement == pytest.approx(np.mean(agreed), abs=0.05)


@pytest.mark.parametrize("name", ["policy.onnx", "policy.pt2", "policy.pt"])
def test_every_export_acts_as_predict_does(explained, fitted, tmp_path, name):
    run = shutil.copytree(explained.out / "release", tmp_path / "copy")
    RunFolder.open(run).publish_tensors("policy.safetensors", fitted.state_dict(), fitted.description())
    config = pdmbrl.ExportConfig(run, "onnx" if name.endswith("onnx") else "torch", tmp_path / name)
    out, given = pdmbrl.export_policy(config).out, patients()
    expected = fitted.predict(given)[0]
    if name.endswith("onnx"):
        inputs = {key: values.astype("f") for key, values in given.items() if key != "ward"}
        inputs["ward"] = np.array([ward or "" for ward in given["ward"]], object)
        doses, drugs, _ = onnxruntime.InferenceSession(out).run(None, inputs)
    else:
        places = [np.nan if w is None else WARDS.index(w) if w in WARDS else -1 for w in given["ward"]]
        states = torch.tensor(
            np.column_stack([given["Body temp"], given["step"], places]), dtype=torch.float32
        )
        module = torch.export.load(out).module() if name.endswith("2") else torch.jit.load(out)
        doses, places = module(states).numpy().T
        drugs = np.array(DRUGS)[places.astype(int)]
    np.testing.assert_array_equal(doses, expected[:, 0].astype("f"))
    assert list(drugs) == list(expected[:, 1])


def test_the_rules_are_a_run_with_the_same_guarantee_that_other_commands_take(tmp_path, capsys):
    clinic, rules = train_on_clinic(tmp_path, "policy.choice=clone", "history=2"), tmp_path / "rules"
    spent = pdmbrl.read_ledger(pdmbrl.LedgerConfig(run=str(clinic)))
    capsys.readouterr()
    assert main(["explain", f"run={clinic}", f"out={rules}", "json=true"]) == 0
    fields = json.loads(capsys.readouterr().out)
    assert main(["explain", f"run={clinic}", f"out={tmp_path / 'one'}", "rules=1"]) == 0
    assert capsys.readouterr().out.endswith(" dataset=OTHER_LOGS\n")
    assert fields["rules"][-1]["when"] == "otherwise"
    assert 0 < fields["agreement"] <= 1
    assert pdmbrl.explain(pdmbrl.ExplainConfig(rules)).text == fields["text"]
    before, after = ((run / "release/statement.txt").read_text() for run in (clinic, rules))
    assert after.startswith(before)
    assert "rules.txt" in after.removeprefix(before)
    assert (rules / "release/privacy.json").read_text() == (clinic / "release/privacy.json").read_text()
    assert pdmbrl.read_ledger(pdmbrl.LedgerConfig(run=str(clinic))) == spent
    assert np.isfinite(pdmbrl.evaluate(pdmbrl.EvaluateConfig(rules, episodes=4)).mean_return)
    with pytest.raises(pdmbrl.UserError, match="trained on"):
        pdmbrl.estimate(pdmbrl.EstimateConfig(rules, str(tmp_path / "clinic.csv")))
    others = write_rows(tmp_path / "others.csv", clinic_rows(first=50_000))
    judged = pdmbrl.estimate(pdmbrl.EstimateConfig([rules, clinic], str(others), privacy={"epsilon": 50}))
    assert len({run.policy_sha256 for run in judged.runs}) == 2


def test_a_strangers_release_gives_the_same_rules(clinic, explained, tmp_path):
    copy = shutil.copytree(clinic / "release", tmp_path / "copy")
    assert pdmbrl.explain(pdmbrl.ExplainConfig(copy, rules=6)).text == explained.text


def test_a_used_folder_and_rules_of_rules_are_refused(clinic, explained, tmp_path):
    with pytest.raises(pdmbrl.UserError, match="never overwritten"):
        pdmbrl.explain(pdmbrl.ExplainConfig(clinic, explained.out))
    with pytest.raises(pdmbrl.UserError, match="rules already"):
        pdmbrl.explain(pdmbrl.ExplainConfig(explained.out, tmp_path / "again"))


@pytest.mark.parametrize(
    "rule",
    [
        {"when": [{"place": 9, "below": 1.0}], "then": [{"value": 1.0}, {"value": 0.0}]},
        {"when": [{"place": 2, "below": 1.0}], "then": [{"value": 1.0}, {"value": 0.0}]},
        {"when": [{"place": 0, "below": 1.0}], "then": [{"value": 1.0}, {"value": 0.5}]},
        {"when": [{"place": 0, "below": 1.0}], "then": [{"value": 1.0}]},
        {"when": [], "then": [{"value": 1.0}, {"value": 0.0}]},
    ],
)
def test_rules_that_could_not_act_as_they_would_be_printed_are_damage(explained, tmp_path, rule):
    folder = RunFolder.open(shutil.copytree(explained.out / "release", tmp_path / "copy"))
    tensors, meta = folder.read_tensors("policy.safetensors")
    meta["rules"]["rules"].insert(0, rule)
    folder.publish_tensors("policy.safetensors", tensors, meta)
    with pytest.raises(pdmbrl.UserError, match="damaged"):
        pdmbrl.load_policy(folder.path)
