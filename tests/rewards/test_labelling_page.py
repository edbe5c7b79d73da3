import shutil
from pathlib import Path

import numpy as np
import pytest

from pdmbrl.config.queries import QueriesConfig
from pdmbrl.config.reward import RewardConfig
from pdmbrl.data.preferences.load import load_preferences
from pdmbrl.data.preferences.query_file import read_queries
from pdmbrl.pipeline.reward import learn_reward
from pdmbrl.rewards.labelling.queries import make_queries

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
USER = 'Zoë "<b>"'


def log_in(page) -> None:
    page.fill("#user", USER)
    page.click("#start")


def save(page, path: Path) -> None:
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(path)


@pytest.mark.skipif(CHROMIUM is None, reason="no chromium on PATH")
def test_choices_made_in_a_browser_reach_the_reward(world_run: Path, tmp_path: Path) -> None:
    api = pytest.importorskip("playwright.sync_api")
    made = make_queries(QueriesConfig(str(world_run), 5, str(tmp_path / "queries"), lead_in=0))
    segments, requests, errors, chosen = read_queries(made.out).segments, [], [], {}
    with api.sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as browser:
        page = browser.new_page(offline=True)
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(made.page.as_uri())
        log_in(page)
        assert page.is_disabled("#save")

        def shown() -> int:
            return int(page.get_attribute("#plots", "data-pair"))

        lines = page.locator("polyline").all()
        assert len(lines) == 8
        for place, line in enumerate(lines):
            heights = [-float(point.split(",")[1]) for point in line.get_attribute("points").split()[1:]]
            column = segments.steps[..., place // 2].astype(float)
            drawn = column.max() + np.ptp(column) * np.array(heights) / 255
            assert drawn == pytest.approx(column[shown(), place % 2], abs=np.ptp(column) / 255)

        chosen[shown()] = 0
        page.click("#choose-a")
        page.click("#skip")
        page.keyboard.press("ArrowLeft")
        save(page, made.out / "labels-1.jsonl")
        page.keyboard.press("Backspace")
        assert page.get_attribute("#choose-a", "aria-pressed") == "true"
        chosen[shown()] = 1
        page.keyboard.press("ArrowRight")

        page.reload()
        log_in(page)
        assert "Pair 4 of 5. 2 labelled" in page.inner_text("#status")
        for button, label in (("#choose-tie", 0.5), ("#choose-b", 1)):
            chosen[shown()] = label
            page.click(button)
        assert page.is_disabled("#choose-a")
        save(page, made.out / "labels-2.jsonl")

    assert not errors
    assert {url for url in requests if not url.startswith("blob:")} == {made.page.as_uri()}
    config = RewardConfig(str(made.out), str(tmp_path / "reward"))
    pairs = load_preferences(config)
    assert pairs.labels.tolist() == [chosen[pair] for pair in sorted(chosen)]
    assert np.array_equal(pairs.segments.steps, segments.steps[sorted(chosen)])
    assert set(pairs.users) == {USER}
    assert learn_reward(config).model.shape.provenance["source"] == "queries"
