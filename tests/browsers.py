"""Debian's Chromium, driven by Playwright."""

import shutil

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if CHROMIUM is None:
        pytest.skip("no chromium on PATH")
    with api.sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as opened:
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
