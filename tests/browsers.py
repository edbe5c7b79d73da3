"""Debian's Chromium and Firefox, driven by Playwright."""

import shutil

import pytest

PROGRAMS = {"chromium": ("chromium", "chromium-browser"), "firefox": ("firefox-esr", "firefox")}
in_both_browsers = pytest.mark.parametrize("browser", PROGRAMS, indirect=True)


@pytest.fixture(scope="module")
def browser(request, tmp_path_factory):
    api, name = pytest.importorskip("playwright.sync_api"), getattr(request, "param", "chromium")
    if (program := next(filter(None, map(shutil.which, PROGRAMS[name])), None)) is None:
        pytest.skip(f"no {name} on PATH")
    # That channel drives an ordinary Firefox, through WebDriver BiDi.
    channel = "moz-firefox" if name == "firefox" else None
    downloads = tmp_path_factory.mktemp("downloads")
    with (
        api.sync_playwright() as playwright,
        playwright[name].launch(executable_path=program, channel=channel, downloads_path=downloads) as opened,
    ):
        opened.downloads = downloads
        yield opened


@pytest.fixture
def context(browser):
    """Offline. No page in it may raise an error, or ask for anything but itself."""
    faults = []
    with browser.new_context(offline=True) as opened:
        opened.on("weberror", lambda error: faults.append(error.error))
        opened.on(
            "request",
            lambda r: r.is_navigation_request() or r.url.startswith("blob:") or faults.append(r.url),
        )
        yield opened
    assert not faults
