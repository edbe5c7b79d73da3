"""That a labeller can judge a pair, move about, and hand the labels over, in Chromium and in Firefox."""

import numpy as np
import pytest
import torch

import pdmbrl
from pdmbrl.data.preferences.query_file import read_queries
from pdmbrl.loading.releases import open_release
from tests.browsers import in_both_browsers
from tests.labelling import labels, log_in, opened, press, save, shown
from tests.made_tables import write_rows
from tests.tiny_runs import TINY_SIZES, run_train

pytestmark = in_both_browsers
FEVER, DOSES = "<b>fever</b>", ("<i>", "wait")


@pytest.fixture
def made(world_run, tmp_path):
    return pdmbrl.make_queries(pdmbrl.QueriesConfig(str(world_run), 6, str(tmp_path / "queries"), goal="Up"))


def ward(folder, steps, *keys):
    """A world model of stays that last `steps`, and end in an outcome."""
    rng, header = np.random.default_rng(0), ["episode", FEVER, "action", "recovered"]
    rows = [
        [stay, round(rng.normal(38, 1), 1), rng.choice(DOSES), stay % 2 if step == steps - 1 else ""]
        for stay in range(300)
        for step in range(steps)
    ]
    path = write_rows(folder / "log.csv", [header, *rows])
    reading = (f"columns.obs=['{FEVER}']", "action_values.action=['<i>','wait']", "columns.outcome=recovered")
    spending = ("stage=model", "privacy.epsilon=8", "privacy.noise_seed=0", *TINY_SIZES[:-4])
    return run_train(folder / "run", f"dataset={path}", *reading, *spending, *keys).out


@pytest.fixture(scope="session")
def short_stays(tmp_path_factory):
    return ward(tmp_path_factory.mktemp("short"), 3)


@pytest.fixture(scope="session")
def long_stays(tmp_path_factory):
    return ward(tmp_path_factory.mktemp("long"), 90)


def test_short_episodes_are_tables_with_their_outcome(context, short_stays, tmp_path):
    made = pdmbrl.make_queries(pdmbrl.QueriesConfig(str(short_stays), 3, str(tmp_path / "queries")))
    page, segments = opened(context, made), read_queries(made.out).segments
    page.set_viewport_size({"width": 390, "height": 700})
    assert page.locator("b, i, #plots svg").count() == 0
    assert page.evaluate("document.getElementById('view').scrollWidth") <= 390
    world, pair = open_release(short_stays).simulator, shown(page)
    for side, table in enumerate(page.locator("table").all()):
        steps = segments.steps[pair, side, : segments.lengths[pair, side]]
        assert table.locator("thead th").all_inner_texts() == ["Step", FEVER, "action"]
        cells = table.locator("td").all_inner_texts()
        assert list(map(float, cells[::2])) == pytest.approx(steps[:, 0], abs=0.051)
        assert cells[1::2] == [DOSES[int(code)] for code in steps[:, 1]]
        last = torch.from_numpy(steps[-1:])
        expected = float(
            world.ending(world.observations(last[:, :1]), world.actions(last[:, 1:]))[1].detach()
        )
        ending = page.locator("#sides p").nth(side)
        assert f"Ends after {len(steps)} step" in ending.inner_text()
        assert "recovered" in ending.inner_text()
        assert float(ending.locator("strong").inner_text()) == pytest.approx(expected, abs=0.051)


def test_long_episodes_are_plotted_by_name_on_one_time_axis(context, long_stays, tmp_path):
    made = pdmbrl.make_queries(pdmbrl.QueriesConfig(str(long_stays), 5, str(tmp_path / "queries")))
    page, segments = opened(context, made), read_queries(made.out).segments
    assert page.locator("b, i").count() == 0
    assert sorted(page.locator("h3").all_inner_texts()) == [FEVER, "action (action)"]
    assert set(page.locator(".lanes span").all_inner_texts()) <= set(DOSES)
    fevers, doses = (page.locator(f".plot:has({mark})").all() for mark in ("polyline", ".taken"))
    (low, high), other = (list(map(float, plot.locator("span").all_inner_texts())) for plot in fevers)
    assert [low, high] == other
    for side, (fever, dose) in enumerate(zip(fevers, doses, strict=True)):
        points = fever.locator("polyline").evaluate(
            "line => [...line.points].map(p => [p.matrixTransform(line.getScreenCTM()).x, p.y])"
        )
        marks = dose.locator(".taken").evaluate_all(
            "marks => marks.map(mark => mark.getBoundingClientRect()).map(box => box.x + box.width / 2)"
        )
        places, depths = np.array(points).T
        values = segments.steps[shown(page), side, : segments.lengths[shown(page), side], 0]
        assert places == pytest.approx(marks, abs=1)
        assert high - (high - low) * depths / 255 == pytest.approx(values, abs=(high - low) / 255)


def test_a_save_names_its_file_and_a_refused_one_loses_nothing(context, made):
    page = opened(context, made)
    first = shown(page)
    press(page, "ArrowRight")
    file = save(page, made.out)
    assert file.name in page.inner_text("#download")
    file.unlink()
    page.evaluate("HTMLAnchorElement.prototype.click = () => {}; 0")  # A refusal is as silent as this.
    second = shown(page)
    press(page, "e")
    assert not page.is_visible("#download")
    page.click("#save")
    assert "saved" not in page.inner_text("body")
    page.click("text=If the file is missing")
    page.click("#copy")
    page.keyboard.press("Backspace")
    (made.out / "labels.jsonl").write_text(page.input_value("#copy"))
    assert labels(made) == {("Ann", first): 1, ("Ann", second): 0.5}


def test_quick_presses_count_and_every_pair_can_be_reached(context, made):
    page = opened(context, made)
    first = shown(page)
    press(page, "ArrowLeft")
    page.click("#skip", click_count=3)
    assert "Pair 5 of 6" in page.inner_text("#status")
    page.click("#back", click_count=3)
    assert "Pair 2 of 6" in page.inner_text("#status")
    page.click("#skip", click_count=5)
    page.click("#skipped")
    assert "Pair 1 of 5 skipped" in page.inner_text("#status")
    page.click("#all")
    page.click("#back")
    assert shown(page) == first
    assert "A is better" in page.inner_text("#labelled")


def test_the_keys_work_after_the_slider_and_its_columns_have_real_names(context, made):
    page = opened(context, made)
    assert {"angular speed", "torque (action)"} <= set(page.locator("h3").all_inner_texts())
    page.click("#time")
    press(page, "ArrowLeft")
    assert "Pair 2 of 6. 1 labelled" in page.inner_text("#status")
    page.focus("#time")
    press(page, "ArrowRight")
    assert page.input_value("#time") == "1"
    press(page, "e")
    assert "Pair 3 of 6. 2 labelled" in page.inner_text("#status")


def test_labels_can_be_withdrawn_after_a_reload(context, made):
    page = opened(context, made)
    first = shown(page)
    for _ in range(3):
        press(page, "ArrowLeft")
    save(page, made.out)
    page.reload()
    log_in(page, "Ann").click("#undo")
    page.click("#back")
    page.click("#withdraw")
    assert not page.is_visible("#labelled")
    save(page, made.out)
    assert labels(made) == {("Ann", first): 0}
