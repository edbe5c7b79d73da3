import math
import os
import re
import signal
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import dp_accounting
import pytest

from pdmbrl.common.errors import UserError
from pdmbrl.privacy.accounting import epsilon_spent
from pdmbrl.privacy.events import ADD_OR_REMOVE, REPLACE, Event
from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.privacy.ledger import Ledger
from pdmbrl.privacy.ledger_account import Entry
from pdmbrl.privacy.ledger_charge import charged
from pdmbrl.privacy.ledger_total import compose_runs
from tests.references import reserve

DELTA = 1e-5


def gaussian(sigma: float, unit: str = "trajectory", rate: float = 1.0, rounds: int = 1) -> Guarantee:
    events = (Event("model", "gaussian", unit, ADD_OR_REMOVE, sigma, rate, rounds),)
    return Guarantee(epsilon_spent(events, DELTA), DELTA, unit, events=events)


def responses(epsilon: float, unit: str) -> Guarantee:
    return Guarantee(epsilon, 0.0, unit, events=(Event("labels", "rr", unit, REPLACE, epsilon=epsilon),))


def spend(run_id: str, guarantee: Guarantee) -> bool:
    ledger = Ledger("data")
    try:
        reserve(ledger, run_id, f"runs/{run_id}", guarantee.epsilon, guarantee.delta, guarantee.unit)
        ledger.record(run_id, guarantee)
    except UserError:
        return False
    return True


def test_one_run_shows_as_its_own_epsilon_however_often_it_resumes() -> None:
    run = gaussian(4.0)
    assert spend("a", run)
    assert spend("a", run)
    assert Ledger("data").read().total().epsilon == run.epsilon
    assert Ledger("other").read().total().epsilon == 0


@pytest.mark.parametrize("count", [2, 10, 100])
def test_the_total_lies_just_above_the_exact_composition(count: int) -> None:
    run = gaussian(4.0)
    exact = dp_accounting.get_epsilon_gaussian(4.0 / math.sqrt(count), DELTA)
    assert exact < compose_runs([run] * count, DELTA).epsilon < min(1.35 * exact, count * run.epsilon)


def test_sampled_runs_cost_no_less_than_if_planned_together() -> None:
    runs = [gaussian(0.52, rate=0.001, rounds=7000), gaussian(30.0, rate=0.25, rounds=1000)]
    together = epsilon_spent([event for run in runs for event in run.events], DELTA)
    assert together < compose_runs(runs, DELTA).epsilon < 2 * together


def test_an_owner_level_run_counts_twice_towards_one_trajectory() -> None:
    total = compose_runs([gaussian(8.0, "owner"), gaussian(8.0)], DELTA)
    # Dropping a trajectory can move its owner's clipped update by twice the clip norm.
    exact = dp_accounting.get_epsilon_gaussian(8.0 / math.hypot(2, 1), DELTA)
    assert total.unit == "trajectory"
    assert exact < total.epsilon < 1.6 * exact


def test_preference_runs_compose_for_the_unit_that_all_protect() -> None:
    total = compose_runs([responses(2.0, "user_labels"), responses(1.0, "label")], DELTA)
    assert (total.epsilon, total.unit, total.neighbouring) == (3.0, "label", REPLACE)
    mixed = compose_runs([responses(2.0, "user_labels"), gaussian(8.0, "comparison")], DELTA)
    assert mixed.unit == "label"
    assert mixed.epsilon > 2.0 + dp_accounting.get_epsilon_gaussian(4.0, DELTA)


def test_a_cap_covers_the_chances_that_thresholds_fail() -> None:
    named = replace(gaussian(40.0, "user"), details={"threshold_delta": 1e-6, "name_chance": 6e-7})
    assert compose_runs([named] * 20, DELTA).delta > 20 * 6e-7
    Ledger("data").set_cap(100, DELTA)
    assert [spend(name, named) for name in "abc"] == [True, True, False]
    assert Ledger("data").read().total().delta == DELTA


def test_a_run_with_a_large_delta_pays_for_it_at_the_caps() -> None:
    events = gaussian(1.5).events
    loose = Guarantee(epsilon_spent(events, 0.05), 0.05, "trajectory", events=events)
    Ledger("data").set_cap(2, DELTA)
    assert loose.epsilon < 2 < epsilon_spent(events, DELTA)
    assert not spend("a", loose)


def test_a_reservation_without_a_lock_lapses_in_time() -> None:
    with Ledger("data").editing() as account:
        account.entries["new"] = Entry.reservation("new", 1.0, DELTA, "trajectory")
        account.entries["old"] = replace(account.entries["new"], started="2024-01-01T00:00:00+00:00")
    assert list(Ledger("data").read().entries) == ["new"]


def test_a_cap_refuses_before_the_run_and_leaves_no_trace() -> None:
    ledger = Ledger("data")
    ledger.set_cap(1.6)
    assert [spend(name, gaussian(4.0)) for name in "abc"] == [True, True, False]
    with pytest.raises(UserError, match="adds no noise"):
        reserve(ledger, "mopo", "runs/mopo", math.inf, DELTA, "trajectory")
    assert list(ledger.read().entries) == ["a", "b"]
    ledger.set_cap(0.5)
    assert spend("b", gaussian(4.0)), "a run that was admitted may still be resumed"
    ledger.set_cap(math.inf)
    assert spend("c", gaussian(4.0))


def test_real_events_that_pass_the_cap_are_refused_and_the_reservation_returned() -> None:
    ledger = Ledger("data")
    ledger.set_cap(2.0)
    reserve(ledger, "a", "runs/a", 1.0, DELTA, "trajectory")
    with pytest.raises(UserError, match="past its cap"):
        ledger.record("a", gaussian(1.0))
    assert not ledger.read().entries


def test_recorded_spending_cannot_be_replaced() -> None:
    assert spend("a", gaussian(1.0))
    with pytest.raises(UserError, match="other mechanisms"):
        Ledger("data").record("a", gaussian(100.0))


def test_runs_without_noise_are_listed_apart() -> None:
    assert spend("a", gaussian(4.0))
    assert spend("mopo", Guarantee(math.inf, DELTA, "trajectory"))
    account = Ledger("data").read()
    assert account.total().epsilon == gaussian(4.0).epsilon
    assert [entry.label for entry in account.non_private()] == ["runs/mopo"]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_parallel_runs_neither_lose_entries_nor_slip_past_the_cap() -> None:
    Ledger("data").set_cap(10.5)
    with ProcessPoolExecutor(4, mp_context=get_context("fork")) as pool:
        admitted = list(pool.map(spend, map(str, range(24)), [responses(1.0, "label")] * 24))
    assert sum(admitted) == len(Ledger("data").read().entries) == 10


@pytest.mark.parametrize("content", ["", "[]", '{"format_version": 1}'])
def test_a_damaged_ledger_is_never_taken_for_an_empty_one(content: str) -> None:
    ledger = Ledger("data")
    ledger.set_cap(1.0)
    ledger.path.write_text(content)
    with pytest.raises(UserError, match="damaged"):
        reserve(ledger, "a", "runs/a", 1.0, DELTA, "trajectory")
    assert ledger.path.read_text() == content


def hold_reservation(reserved) -> None:
    with charged(Ledger("data"), "a", Entry.reservation("runs/a", 1.0, 1e-3, "trajectory")):
        reserved.set()
        signal.pause()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_reservation_counts_while_its_process_lives_and_no_longer() -> None:
    context, ledger = get_context("fork"), Ledger("data")
    ledger.set_cap(1.5)
    child = context.Process(target=hold_reservation, args=(reserved := context.Event(),))
    child.start()
    try:
        assert reserved.wait(60)
        assert not spend("b", gaussian(4.0))
    finally:
        child.kill()
        child.join()
    assert spend("b", gaussian(4.0))
    assert (list(ledger.read().entries), ledger.read().delta) == (["b"], DELTA)


def test_joined_ledgers_have_one_total_and_one_cap_under_every_name() -> None:
    assert spend("a", responses(1.0, "label"))
    Ledger("data").set_cap(4.5)
    Ledger("reread").record("b", responses(2.0, "label"))
    adopter = Ledger("reread", "unknown", "data")
    assert (adopter.read().total().epsilon, adopter.read().cap) == (3, 4.5)
    adopter.set_cap(4.5)
    assert spend("c", responses(1.0, "label"))
    assert not spend("d", responses(1.0, "label"))
    adopter.set_cap(math.inf)
    for ledger in (Ledger("data"), Ledger("reread", "data"), Ledger("data", "reread"), Ledger.of_run("a")):
        assert (ledger.read().total().epsilon, ledger.read().cap) == (4, math.inf)


@pytest.mark.parametrize(
    ("field", "damage"),
    [
        ("cap", '"nan"'),
        ("delta", '"x"'),
        ("epsilon", "-1"),
        ("noise_multiplier", "null"),
        ("sampling_rate", "7"),
        ("rounds", "1e999"),
        ("recorded", "[]"),
        ("unit", "3"),
        ("label", "[" * 100_000),
    ],
    ids=lambda text: text[:16],
)
def test_a_mistyped_field_gets_one_message(field: str, damage: str) -> None:
    assert spend("a", gaussian(4.0))
    path = Ledger("data").path
    path.write_text(re.sub(f'"{field}": [^,\n]*', f'"{field}": {damage}', path.read_text()))
    with pytest.raises(UserError, match=r"damaged|nested"):
        Ledger("data").read()


def test_an_oversized_ledger_is_refused_unread() -> None:
    Ledger("data").set_cap(1.0)
    os.truncate(Ledger("data").path, 2**32)
    with pytest.raises(UserError, match="larger than"):
        Ledger("data").read()


@pytest.mark.parametrize("platform", ["linux", "darwin", "win32"])
def test_xdg_data_home_holds_the_ledgers_on_every_system(platform, tmp_path, monkeypatch) -> None:
    monkeypatch.delenv("PDMBRL_HOME")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setattr("sys.platform", platform)
    assert Ledger("data").path == tmp_path / "pdmbrl" / "ledger" / "data.json"
