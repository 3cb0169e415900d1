"""A real browser, for the tests of the page."""

import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if path is None:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def opened(browser):
    """Give a function that opens a page offline. The page must not run the user's text, fail, or fetch anything."""
    pages, schemes, errors = [], [], []

    def open_page(path, **options):
        page = browser.new_page(offline=True, permissions=["clipboard-read", "clipboard-write"], **options)
        pages.append(page)
        page.on("request", lambda request: schemes.append(request.url.partition(":")[0]))
        page.on("pageerror", errors.append)
        page.goto(path.as_uri())
        return page

    yield open_page
    for page in pages:
        assert page.evaluate("window.injected") is None  # which the hostile names in the tests would set
    assert errors == []
    assert set(schemes) - {"data", "blob"} == {"file"}
