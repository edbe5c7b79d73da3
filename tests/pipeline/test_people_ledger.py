"""A person has one budget, and is never among those on whom their own policy is judged."""

import json
import os
import shutil
import stat
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pdmbrl
from pdmbrl import UserError
from pdmbrl.pipeline.recognition import ledger_of
from pdmbrl.pipeline.sheets import trajectory_sheet
from pdmbrl.stages.shared.records import Records
from tests.made_people import WARD_COLUMNS, wards
from tests.references import reserve
from tests.tiny_runs import TINY_POLICY, run_train, train_tiny

KEYS = {"columns": WARD_COLUMNS, "action_values": {"dose": [0, 0.5, 1]}}
CLONE = {"method": "bc", "prior": {"rounds": 2, "hidden": [4], "sampling_rate": 1}, "privacy": {"epsilon": 4}}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(table, name="log.csv"):
    table.to_csv(name, index=False)
    return name


def train(table, name="log.csv", **keys):
    return pdmbrl.train(pdmbrl.TrainConfig(dataset=saved(table, name), **KEYS | CLONE | keys)).out


def estimate(run, table, **keys):
    return pdmbrl.estimate(pdmbrl.EstimateConfig(run, saved(table, "later.csv"), **keys))


def ledger(table, **keys):
    return pdmbrl.read_ledger(pdmbrl.LedgerConfig(saved(table, "asked.csv"), **KEYS | keys))


def month(number):
    return wards(number, 100, 100 * number).assign(user=lambda rows: "P" + (rows.episode % 50).astype(str))


def as_stored_without_digests(home):
    shutil.rmtree(home / "ledger" / "people")
    (home / "ledger" / "key").unlink()
    for path in home.glob("ledger/*.json"):
        stored = json.loads(path.read_text())
        for run in stored["runs"].values():
            del run["dataset"], run["model"]
        path.write_text(json.dumps(stored))


def test_a_growing_log_has_one_finite_total_and_one_cap():
    first = train(month(0))
    ledger(month(0), cap=7)
    train(pd.concat([month(0), month(1)]))
    total = pdmbrl.read_ledger(pdmbrl.LedgerConfig(run=str(first)))
    assert (len(total.runs), total.unit, total.delta) == (2, "user", 1e-5)
    assert 5 < total.epsilon < 7
    with pytest.raises(UserError, match="past its cap"):
        train(month(2))
    train(month(2), population="another clinic")
    assert len(ledger(month(3), population="another clinic").runs) == 1
    assert ledger(month(3)) == total
    assert ledger(wards(9)).runs == ()


def test_other_units_in_overlapping_data_have_no_total():
    table = wards(0).assign(one=lambda rows: rows.episode // 5, other=lambda rows: rows.episode % 60)
    run = train(table, columns=WARD_COLUMNS | {"user": "one"})
    train(table[:1000], columns=WARD_COLUMNS | {"user": "other"})
    assert pdmbrl.read_ledger(pdmbrl.LedgerConfig(run=str(run))).epsilon == np.inf


def spend(table, name):
    sheet = trajectory_sheet(pdmbrl.load_trajectories(table, WARD_COLUMNS))
    try:
        reserve(ledger_of([sheet]), name, name, 1.0, 0.0, "trajectory")
    except UserError:
        return False
    return True


def test_only_spending_joins_two_ledgers_and_the_stricter_cap_holds():
    one, other = wards(0, 50), wards(1, 50, 50)
    both = pd.concat([one[:40], other[:40]])
    for table, name, cap in ((one, "a", 9), (other, "b", 3.5)):
        assert spend(table, name)
        ledger(table, cap=cap)
    assert (ledger(both).epsilon, ledger(both).cap, ledger(one).epsilon) == (2, 3.5, 1)
    assert spend(both, "c")
    assert (ledger(one).epsilon, ledger(one).cap) == (3, 3.5)
    assert not spend(one, "d")


def test_a_crash_at_any_write_of_a_join_loses_nothing(tmp_path, monkeypatch):
    one, other = wards(0, 20), wards(1, 20, 20)
    both, replace = pd.concat([one, other]), Path.replace
    for failing in count():
        monkeypatch.setenv("PDMBRL_HOME", str(tmp_path / str(failing)))
        assert spend(one, "a")
        assert spend(other, "b")
        with monkeypatch.context() as patch:
            left = iter(range(failing))
            patch.setattr(Path, "replace", lambda *paths, left=left: (next(left), replace(*paths)))
            try:
                spend(both, "c")
                break
            except (StopIteration, RuntimeError):
                pass
        assert spend(other, "d")
        assert spend(both, "c")
        assert ledger(one).epsilon == ledger(other).epsilon == 4
    assert failing > 4


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_parallel_runs_on_overlapping_logs_do_not_slip_past_the_cap():
    table = wards(0, 60)
    ledger(table, cap=3.5)
    parts = [table[16 * first : 16 * first + 80] for first in range(8)]
    with ProcessPoolExecutor(3, mp_context=get_context("fork")) as pool:
        assert sum(pool.map(spend, parts, "abcdefgh")) == ledger(table).epsilon == 3


@pytest.mark.parametrize("damage", ["key", "people/*"])
def test_lost_or_damaged_digests_are_never_taken_for_other_people(pdmbrl_home, damage):
    assert spend(wards(0, 20), "a")
    next(pdmbrl_home.glob(f"ledger/{damage}")).write_bytes(b"x" * 32)
    with pytest.raises(UserError, match="backup"):
        ledger(wards(0, 20)[:40])


@pytest.mark.parametrize("change", ["nothing, at first", "more stays", "the columns"])
def test_a_ledger_without_digests_joins_in_whole(pdmbrl_home, change):
    ledger(table := wards(0), cap=5)
    train(table)
    as_stored_without_digests(pdmbrl_home)
    keys = {"columns": WARD_COLUMNS | {"obs": ["lactate", "ward"]}} if change == "the columns" else {}
    if change == "nothing, at first":
        assert ledger(table).epsilon == 4
        table = table[400:]
    with pytest.raises(UserError, match="past its cap"):
        train(pd.concat([table, wards(1, 5, 300)]), **keys)


@pytest.mark.parametrize("kind", ["file", "memory", "bare release"])
def test_an_estimate_takes_new_people_and_refuses_a_few_old_ones(kind):
    old, new = wards(0), wards(1)
    run = pdmbrl.train(pdmbrl.TrainConfig(**KEYS, **CLONE), data=old).out if kind == "memory" else train(old)
    if kind == "bare release":
        shutil.move(run / "release", "published")
        shutil.rmtree(run)
        run = "published"
    saved(new)
    with pytest.raises(UserError, match="was trained on"):
        estimate(run, pd.concat([new, old[:8].assign(episode=old.episode + 300)]))
    assert estimate(run, new).epsilon == 1
    assert (ledger(old).epsilon, ledger(new).epsilon) == (4, 1)


def test_a_run_that_reuses_a_model_is_known_by_that_models_units(tmp_path):
    origin = train_tiny(tmp_path / "origin", "stage=model").out
    run = run_train(tmp_path / "reuse", f"from={origin}", *TINY_POLICY).out
    shutil.rmtree(origin)
    part = Records(pdmbrl.load_trajectories("demo-50")).of_units(np.arange(50) == 7).data
    with pytest.raises(UserError, match="was trained on"):
        pdmbrl.estimate(pdmbrl.EstimateConfig(run), data=part)


def test_one_labellers_column_shares_the_ledger_of_all():
    rng = np.random.default_rng(0)
    columns = {name: rng.normal(size=100) for name in ("features_a", "features_b")}
    path = saved(pd.DataFrame(columns | {f"rater{n}": rng.integers(2, size=100) for n in (1, 2, 3)}))
    pdmbrl.learn_reward(pdmbrl.RewardConfig(path, method="rr", columns={"label": "rater*"}))
    assert len(pdmbrl.read_ledger(pdmbrl.LedgerConfig(path, columns={"label": "rater2"})).runs) == 1


def test_an_estimate_refuses_new_rows_of_old_owners_until_a_key_says_otherwise():
    run = train(month(0))
    with pytest.raises(UserError, match="population=NAME"):
        estimate(run, month(1))
    estimate(run, month(1), population="another clinic")
    with pytest.raises(UserError, match="was trained on"):
        estimate(run, month(0), population="a third")


def test_a_run_without_digests_trusts_its_file_only_while_that_is_unchanged(pdmbrl_home, capsys):
    old, new = wards(0), wards(1)
    run = train(old)
    as_stored_without_digests(pdmbrl_home)
    saved(new)
    estimate(run, new)
    assert "kept no digests" in capsys.readouterr().err
    with pytest.raises(UserError, match="was trained on"):
        estimate(run, pd.concat([old, wards(2, 1, 300)]))
    saved(old)
    with pytest.raises(UserError, match="was trained on"):
        estimate(run, old[400:800])


def test_preferences_have_one_ledger_as_texts_and_as_items():
    rng = np.random.default_rng(0)
    names = np.array(list("abcd"))[np.argsort(rng.random((200, 4)))]
    table = pd.DataFrame({"model_a": names[:, 0], "model_b": names[:, 1], "label": rng.integers(2, size=200)})
    table = table.assign(prompt="Why?", response_a=[f"So {n}" for n in range(200)], response_b="Because")
    config = pdmbrl.RewardConfig(saved(table), method="rr", items=list("abcd"))
    pdmbrl.learn_reward(config)
    texts = table.drop(columns=["model_a", "model_b"])[:80]
    assert pdmbrl.read_ledger(pdmbrl.LedgerConfig(saved(texts))).epsilon == 3


@pytest.mark.skipif(os.name != "posix", reason="POSIX permissions")
@pytest.mark.parametrize("mode", [0o755, 0o770])
def test_a_home_is_open_to_those_who_may_write_to_it_whatever_the_umask(pdmbrl_home, mode):
    pdmbrl_home.chmod(mode)
    before = os.umask(0o077 if mode == 0o770 else 0o002)
    try:
        estimate(train(wards(0)), wards(1))
    finally:
        os.umask(before)
    found = {stat.S_IMODE(path.stat().st_mode) & 0o066 for path in pdmbrl_home.rglob("*")}
    assert found == {0o060 if mode == 0o770 else 0}
