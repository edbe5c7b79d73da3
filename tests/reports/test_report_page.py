"""The report as a privacy officer reads it, in Chromium and in Firefox."""

import re

import numpy as np
import pytest

import pdmbrl
from tests.browsers import in_both_browsers
from tests.made_tables import write_rows
from tests.tiny_runs import TINY_SIZES, run_train

MARKUP, TREAT = "<img src=x onerror=alert(1)>", "<b>"
# Each word or number that is drawn on more than one line. After a hyphen, a word may break.
BROKEN_WORDS = r"""() => {
    const broken = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
        if (texts.currentNode.parentElement.closest("pre, svg")) continue;
        for (const word of texts.currentNode.data.matchAll(/[−+]?\d[\d.,]*%?|\p{L}[\p{L}_]+/gu)) {
            const range = new Range();
            range.setStart(texts.currentNode, word.index);
            range.setEnd(texts.currentNode, word.index + word[0].length);
            const lines = [...range.getClientRects()].filter((box) => box.width).map((box) => box.top);
            if (new Set(lines).size > 1) broken.push(word[0]);
        }
    }
    return broken;
}"""


def ward(path, seed):
    """One decision each. Treating lifts recovery from 50% to 90%, but for a frail fifth it falls to 10%."""
    rng, count = np.random.default_rng(seed), 6000
    frail, treated, draws = rng.random(count) < 0.2, rng.random(count) < 0.5, rng.random((3, count))
    recovered = draws[0] < np.where(treated, np.where(frail, 0.1, 0.9), 0.5)
    columns = (
        [f"{seed}-{number}" for number in range(count)],
        draws[1].round(4),
        np.where(frail, "<i>frail", "fit"),
        np.where(treated, TREAT, "wait"),
        recovered.astype(int),
        (draws[2] < 0.05 + 0.2 * treated).astype(int),
    )
    header = ["episode", MARKUP, "state", "action", "recovered", "rash"]
    return write_rows(path, [header, *zip(*columns, strict=True)])


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """Its policy cannot see who is frail, so it treats everyone whom it may."""
    folder = tmp_path_factory.mktemp("ward")
    reading = (
        f"columns.obs=['{MARKUP}']",
        "columns.outcome=recovered",
        f"action_values.action=['{TREAT}',wait]",
    )
    keys = (f"dataset={ward(folder / 'log.csv', 0)}", *reading, "privacy.epsilon=8", "policy.choice=improved")
    return run_train(folder / "<i>run", *keys, "limits.rash=0.5", *TINY_SIZES).out


@pytest.fixture(scope="session")
def report(run):
    later = str(ward(run.parent / "later.csv", 1))
    config = pdmbrl.EstimateConfig(
        run, later, {"epsilon": 8}, by="state", outcomes=["rash"], limits={"rash": "logged"}
    )
    pdmbrl.estimate(config)
    return pdmbrl.report(pdmbrl.ReportConfig(run)).out


@pytest.fixture
def page(context, report):
    opened = context.new_page()
    opened.set_viewport_size({"width": 390, "height": 700})
    opened.goto(report.as_uri())
    return opened


@in_both_browsers
def test_it_leads_with_the_result_in_the_datas_terms_and_then_says_what_the_policy_does(page):
    lead, summary, body = (
        " ".join(page.inner_text(part).split()) for part in (".result", ".summary", "body")
    )
    assert "share of cases marked “recovered”" in lead
    policy, low, high, logged = map(float, re.findall(r"([\d.]+)%", lead))
    assert (policy, logged) == pytest.approx((74, 62), abs=4)
    assert low < policy < high
    parts = ("may harm those for whom state is <i>frail", "rash higher", "They assume", "supervised trial")
    assert all(part in summary for part in parts)
    assert "no more than in the logs, is EXCEEDED" in summary
    assert "For <i>frail, the logs show a loss." in summary
    assert "Settle the warnings above first" in summary
    assert page.locator("h2").all_inner_texts()[:3] == [
        "What the policy does",
        "What it must not do",
        "Who gains and who loses",
    ]
    assert "moved towards the actions that gained most" in body
    assert TREAT in page.inner_text(".rules")
    assert "The limit on rash" in body
    assert "<i>frail: may be harmed" in page.inner_text("tr.harmed")


@in_both_browsers
def test_its_terms_are_explained_first_and_its_attacker_is_the_statements(page, run):
    body = " ".join(page.inner_text("body").split())
    for term, meaning in (
        ("ε", "ε (epsilon)"),
        ("δ", "δ (delta)"),
        ("unit", "unit is"),
        ("epsilon", "epsilon is"),
    ):
        assert body.lower().index(term) == body.lower().index(meaning)
    assert not re.search(r"clone|tensorboard|sensitive/|the width|trajector|`", body)
    stated = re.search(r"right\sat\smost\s([\d.]+%)", (run / "release/statement.txt").read_text())[1]
    assert 78 < float(stated[:-1]) < 81
    assert f"right at most {stated} of the time, where a coin toss gives 50%. That promises little" in body


@in_both_browsers
def test_on_a_phone_names_stay_text_and_nothing_breaks_in_the_middle(page):
    page.click("summary")
    assert page.locator("img, b, i, script").count() == 0
    assert all(text in page.inner_text("body") for text in (MARKUP, TREAT, "<i>run"))
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.locator(".wide").evaluate_all("all => all.every(box => box.scrollWidth <= box.clientWidth)")
    assert page.evaluate(BROKEN_WORDS) == []


def test_a_run_of_rules_shows_them_as_what_acts_with_their_own_forecast(run, tmp_path):
    rules = pdmbrl.explain(pdmbrl.ExplainConfig(str(run), out=str(tmp_path / "rules"))).out
    page = pdmbrl.report(pdmbrl.ReportConfig(rules)).out.read_text("utf-8")
    assert "The policy is the list of rules below" in page
    assert "Under the rules it adds up to" in page
    assert "not been measured" in page.partition("<h2")[0]
