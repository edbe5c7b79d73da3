"""What a labeller does on the page."""

import shutil
from pathlib import Path

import pdmbrl
from pdmbrl.data.preferences.query_file import read_queries


def opened(context, made, name="Ann"):
    page = context.new_page()
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(made.page.as_uri())
    return log_in(page, name)


def log_in(page, name):
    page.fill("#user", name)
    page.keyboard.press("Enter")
    return page


def shown(page):
    return int(page.get_attribute("#plots", "data-pair"))


def press(page, key):
    page.wait_for_selector("#choose-a:enabled")
    page.keyboard.press(key)


def save(page, folder, button="#save"):
    if (browser := page.context.browser).browser_type.name == "firefox":
        # Playwright does not hear of its downloads, so look where a person would.
        page.click(button)
        file = browser.downloads / page.text_content("#file")
        for _ in range(600):
            if file.exists() and file.stat().st_size:
                break
            page.wait_for_timeout(50)
        return Path(shutil.copy(file, folder))
    with page.expect_download() as download:
        page.click(button)
    download.value.save_as(path := folder / download.value.suggested_filename)
    return path


def labels(made):
    """As `reward` reads them, by user and pair."""
    pairs = pdmbrl.load_preferences(pdmbrl.RewardConfig(str(made.out)))
    drawn = [steps.tobytes() for steps in read_queries(made.out).segments.steps]
    numbers = [drawn.index(steps.tobytes()) for steps in pairs.segments.steps]
    return dict(zip(zip(pairs.users, numbers, strict=True), pairs.labels, strict=True))
