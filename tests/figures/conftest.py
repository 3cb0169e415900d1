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
    """Open a page offline. It must run none of the user's text, fail nowhere and fetch nothing."""
    pages, requests, errors = [], [], []

    def open_page(path, **options):
        pages.append(
            page := browser.new_page(offline=True, permissions=["clipboard-read", "clipboard-write"], **options)
        )
        page.on("request", lambda request: requests.append(request.url.partition(":")[0]))
        page.on("pageerror", errors.append)
        page.goto(path.as_uri())
        return page

    yield open_page
    assert ([page.evaluate("window.injected") for page in pages], errors) == ([None] * len(pages), [])
    assert set(requests) - {"data", "blob"} == {"file"}
