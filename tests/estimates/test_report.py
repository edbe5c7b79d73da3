import html
import re
import shutil

import numpy as np
import pytest
from scipy.stats import norm

import pdmbrl
from pdmbrl import UserError
from tests.made_tables import write_rows
from tests.tiny_runs import TINY, run_train


def train_tiny(out, *keys):
    """With short episodes in its model, where the report's rules are fitted."""
    return run_train(out, *TINY, "horizon=5", *keys)


def page_of(run, **keys):
    return pdmbrl.report(pdmbrl.ReportConfig(run, **keys)).out.read_text("utf-8")


def words_of(page):
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", "", page, flags=re.S)).split())


def accuracies(words):
    return list(map(float, re.findall(r"right at most ([\d.]+)%", words)))


def test_it_shows_every_estimate_and_needs_only_what_is_released(tmp_path, monkeypatch):
    run = train_tiny(tmp_path / "run").out
    assert "has not been measured" in page_of(run)
    configs = (
        pdmbrl.EstimateConfig(run, "demo-200-seed1", out=out) for out in (None, tmp_path / "elsewhere")
    )
    results = [pdmbrl.estimate(config) for config in configs]
    page = page_of(run)
    assert re.findall(r"Verdict: (\w+)", page) == [result.verdict for result in results]
    assert str(tmp_path) not in page
    assert "ledger holds" not in page

    copy = shutil.copytree(run / "release", tmp_path / "copy" / "run")
    named = page_of(run, estimate=results[1].out)
    monkeypatch.setenv("PDMBRL_HOME", str(tmp_path / "another home"))
    assert page_of(copy, out=tmp_path / "copy.html", estimate=results[1].out / "release") == named
    with pytest.raises(UserError, match="does not judge"):
        page_of(train_tiny(tmp_path / "other").out, estimate=results[0].out)


def test_its_recipe_gives_the_stated_epsilon(tiny_run, tmp_path, monkeypatch, capsys):
    code = re.search(r"<pre>(.*?)</pre>", page_of(tiny_run, out=tmp_path), re.S)[1]
    monkeypatch.chdir(tiny_run / "release")
    capsys.readouterr()
    exec(html.unescape(code), {})
    assert float(capsys.readouterr().out) == pytest.approx(8, rel=0.01)


def test_the_ledger_is_added_on_request_and_makes_it_unpublishable(tmp_path):
    run, _ = (train_tiny(tmp_path / name).out for name in "ab")
    result = pdmbrl.report(pdmbrl.ReportConfig(run, ledger=True))
    assert not result.releasable
    words = words_of(result.out.read_text("utf-8"))
    assert re.search(r"holds 2 runs, which total ε = 12\.\d ", words)
    # Two like Gaussian mechanisms are one with √2 times the distance.
    *_, one, both = accuracies(words)
    assert both == pytest.approx(100 * norm.cdf(2**0.5 * norm.ppf(one / 100)), abs=0.3)


def test_a_run_that_is_not_private_says_so_first(tmp_path):
    result = pdmbrl.report(pdmbrl.ReportConfig(train_tiny(tmp_path / "run", "privacy.noise_seed=1").out))
    assert not result.releasable
    assert "NOT private" in result.out.read_text("utf-8").partition("<h2")[0]


def test_it_overwrites_nothing_but_a_page(tiny_run, tmp_path):
    (tmp_path / "logs.csv").write_text("data")
    for out, message in (
        (tmp_path / "logs.csv", "not overwritten"),
        (tiny_run / "release" / "a.html", "inside"),
    ):
        with pytest.raises(UserError, match=message):
            page_of(tiny_run, out=out)


def test_it_gives_what_the_whole_page_cost(tmp_path):
    run = train_tiny(tmp_path / "run", "dataset=demo-200", "privacy.epsilon=3", "estimate=true").out
    assert "costs at most ε = 3 " in (before := words_of(page_of(run)))
    pdmbrl.estimate(pdmbrl.EstimateConfig(run, privacy={"epsilon": 8}))
    words = words_of(page_of(run))
    shown = float(re.search(r"costs at most ε = ([\d.]+)", words)[1])
    assert 63 < accuracies(before)[0] < 65 < 80 < accuracies(words)[0] < 83
    # Two Gaussian mechanisms at epsilon 3 and 8 compose to 8.9, and a filter pays a little more.
    assert 8.9 < shown < 9.4


def test_it_shows_no_shares_of_the_logged_actions_and_lists_the_assumptions(tiny_run, tmp_path):
    result = pdmbrl.estimate(pdmbrl.EstimateConfig(tiny_run, "demo-200-seed1", out=tmp_path / "estimate"))
    page = html.unescape(page_of(tiny_run, out=tmp_path, estimate=result.out))
    assert "How often the logs took each action was not measured" in page
    assert all(f"<li>{sentence}</li>" in page for sentence in result.runs[0].assumptions)


def test_the_cost_of_other_logs_is_also_given_for_someone_who_is_in_both(tiny_run, tmp_path):
    config = pdmbrl.EstimateConfig(tiny_run, "demo-200-seed1", {"epsilon": 8}, out=tmp_path / "estimate")
    page = words_of(page_of(tiny_run, out=tmp_path, estimate=pdmbrl.estimate(config).out))
    apart, both = map(float, re.findall(r"costs at most ε = (\d+(?:\.\d+)?)", page))
    assert apart == 8
    assert 12 < both < 13


def test_an_estimate_of_a_smaller_unit_does_not_hide_what_the_run_costs_that_unit(tmp_path):
    def logs(name, seed):
        values = np.random.default_rng(seed).uniform(-1, 1, (400, 3)).round(3).tolist()
        rows = [[f"{name}{row // 4}", f"{name}{row // 2}", *cells] for row, cells in enumerate(values)]
        return write_rows(tmp_path / f"{name}.csv", [["user", "episode", "obs", "action", "reward"], *rows])

    keys = (f"dataset={logs('a', 0)}", "action_low=-1", "action_high=1", "method=bc", "prior.rounds=3")
    run = run_train(tmp_path / "run", *keys, "prior.sampling_rate=1").out
    pdmbrl.estimate(pdmbrl.EstimateConfig(run, str(logs("b", 1)), columns={"user": "none"}))
    epsilon, unit = re.search(
        r"costs at most ε = ([\d.]+) and δ = \S+ for ([\w ]+)", words_of(page_of(run))
    ).groups()
    assert (float(epsilon) > 2, unit) == (True, "one episode")
