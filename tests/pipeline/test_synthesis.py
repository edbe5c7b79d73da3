import json
import shutil

import numpy as np
import pandas as pd
import pytest

import pdmbrl
from pdmbrl.cli.main import main
from tests.made_clinic import DRUGS, QUICK, WARDS, train_on_clinic
from tests.made_tables import CUSTOMER_KEYS, customer_rows, write_rows
from tests.tiny_runs import TINY_SIZES, run_train

SIZES = (*TINY_SIZES, *QUICK)


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    return train_on_clinic(tmp_path_factory.mktemp("clinic"), "history=2", "policy.choice=clone")


def synthesize(run, out, **keys):
    return pdmbrl.synthesize(pdmbrl.SynthesizeConfig(run, out, **{"episodes": 40} | keys))


def inspected(result, capsys):
    capsys.readouterr()
    assert main(["inspect", f"config={result.keys}", "json=true"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.hdf5", "a.npz", "a-v0"])
def test_every_format_is_read_back_with_the_same_episodes_and_kinds(clinic, tmp_path, capsys, name):
    result = synthesize(clinic, tmp_path / name)
    found, own = inspected(result, capsys), pdmbrl.load_policy(clinic).schema
    assert (found["episodes"], found["steps"]) == (40, result.transitions)
    assert found["mean_return"] == pytest.approx(result.mean_return, rel=1e-5)
    assert found["schema"]["history"] == 2
    for read, column in zip(
        found["schema"]["observations"] + found["schema"]["actions"],
        own.observations + own.actions,
        strict=True,
    ):
        assert (read["period"], len(read["values"] or ())) == (column.period, len(column.codes))
        if name in ("a.csv", "a.parquet"):
            assert (read["name"], tuple(read["values"] or ())) == (column.name, column.values or ())


def test_a_table_is_in_the_logs_own_terms_and_each_step_leads_to_the_next(clinic, tmp_path):
    table = pd.read_csv(synthesize(clinic, tmp_path / "a.csv").out, dtype={"ward": str})
    assert set(table["ward"].dropna()) == set(WARDS)
    assert set(table["drug"]) == set(DRUGS)
    assert table["dose"].between(0.5, 9).all()
    assert 36 < table["Body temp"].mean() < 40
    goes_on = table["episode"].shift(-1) == table["episode"]
    assert (table["next_Body temp"] == table["Body temp"].shift(-1))[goes_on].all()
    assert ((table["terminated"] | table["truncated"]) == ~goes_on).all()


def test_they_need_only_the_release_cost_nothing_and_train_under_a_ledger_of_their_own(tmp_path):
    log = write_rows(tmp_path / "log.csv", customer_rows(300))
    run = run_train(tmp_path / "run", f"dataset={log}", "privacy.epsilon=8", *CUSTOMER_KEYS, *SIZES).out
    result = synthesize(shutil.copytree(run / "release", tmp_path / "copy"), tmp_path / "a.csv", episodes=200)
    assert result.statement.read_text().endswith((run / "release/statement.txt").read_text())
    table = pd.read_csv(result.out)
    assert (table["renewed"].notna() == table["terminated"]).all()
    assert main(["train", f"config={result.keys}", f"out={tmp_path / 'again'}", *SIZES]) == 0
    assert len(pdmbrl.read_ledger(pdmbrl.LedgerConfig(run=str(run))).runs) == 1


def test_their_keys_cannot_charge_real_logs_to_their_ledger(clinic, tmp_path, capsys):
    result = synthesize(clinic, tmp_path / "a.csv")
    other = shutil.copy(result.out, tmp_path / "real.csv")
    assert main(["train", f"config={result.keys}", f"dataset={other}", f"out={tmp_path / 'run'}", *SIZES])
    assert "population=null" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
    assert main(["ledger", f"config={result.keys}", f"dataset={other}", "population=null"]) == 0


def test_no_csv_holds_a_name_that_a_spreadsheet_would_run(tmp_path):
    run = train_on_clinic(tmp_path, "policy.choice=clone", """categories.ward=['007','-','=HYPERLINK(A1)']""")
    with pytest.raises(pdmbrl.UserError, match=r"HYPERLINK.*parquet"):
        synthesize(run, tmp_path / "a.csv")
    assert synthesize(run, tmp_path / "a.parquet").episodes == 40


def test_amounts_vary_around_the_released_clone_with_no_pull_from_a_bound(clinic, tmp_path):
    table = pd.read_parquet(synthesize(clinic, tmp_path / "a.parquet", episodes=8000).out).query(
        "step_2 == 0"
    )
    usual = pdmbrl.load_policy(clinic).predict(table)[0][:, 0].astype(float)
    departures = table["dose"] - usual
    assert departures.std() > 0.5
    near = departures[usual < 2]
    assert len(near) > 100
    assert abs(near.mean()) < 4 * near.std() / np.sqrt(len(near))


def test_an_action_mask_holds_in_made_up_logs_and_in_rules(tmp_path, capsys):
    rng, offers = np.random.default_rng(0), ["none", "email", "call"]
    rows = [["id", "week", "age", "ok_none", "ok_email", "ok_call", "offer", "gain"]]
    for row in range(1200):
        flags = np.maximum(rng.random(3) < 0.3, np.arange(3) == (taken := rng.integers(3)))
        rows.append([row // 3, row % 3, rng.normal(50, 9), *flags * 1, offers[taken], rng.random()])
    keys = ("columns.obs=age", "columns.action=offer", "columns.reward=gain", "columns.episode=id")
    keys += ("columns.step=week", "columns.action_mask=ok_*", "action_values.offer=[none,email,call]")
    log = write_rows(tmp_path / "log.csv", rows)
    run = run_train(tmp_path / "run", f"dataset={log}", "privacy.epsilon=50", *keys, *SIZES).out
    for name, flags in (("a.npz", ["obs_3", "obs_2", "obs_1"]), ("a.csv", rows[0][3:6])):
        result = synthesize(run, tmp_path / name, episodes=200)
        assert inspected(result, capsys)["schema"]["actions"][0]["mask"] == flags
        assert main(["train", f"config={result.keys}", "plan=true", "privacy.accountant=rdp"]) == 0
    table = pd.read_csv(result.out)
    rules = pdmbrl.explain(pdmbrl.ExplainConfig(run, tmp_path / "rules", rules=1))
    assert "email only where ok_email = 1" in rules.text
    for taken in (table["offer"], pdmbrl.load_policy(rules.out).predict(table)[0][:, 0]):
        assert all(table[f"ok_{offer}"][row] == 1 for row, offer in enumerate(taken))


def test_the_seed_fixes_the_file(clinic, tmp_path):
    a, b, c = (
        synthesize(clinic, tmp_path / f"{n}.csv", seed=s).out.read_bytes() for n, s in enumerate([1, 1, 2])
    )
    assert a == b != c


@pytest.mark.parametrize("taken", ["a.csv", "a.csv.yaml", "a.csv.statement.txt"])
def test_nothing_is_overwritten(clinic, tmp_path, taken):
    (tmp_path / taken).write_text("mine")
    with pytest.raises(pdmbrl.UserError, match="exists"):
        synthesize(clinic, tmp_path / "a.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_too_many_steps_are_refused_at_once(tiny_run, tmp_path):
    with pytest.raises(pdmbrl.UserError, match="limit"):
        synthesize(tiny_run, tmp_path / "a.npz", episodes=10_000_000)
