"""A headless Chromium for the tests of HTML pages."""

import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright: pip install '.[dev]'")
    chromium = next(filter(None, map(shutil.which, ("chromium", "google-chrome", "chromium-browser"))), None)
    if chromium is None:
        pytest.skip("needs Chromium on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium)
        yield browser
        browser.close()


@pytest.fixture
def open_page(browser):
    """Opens an HTML file as a Playwright page. A script error, an alert or any other request fails the test."""
    context = browser.new_context(viewport={"width": 1280, "height": 900}, offline=True)
    problems = []

    def open_page(path):
        address = path.resolve().as_uri()

        def note_request(request):
            if request.url != address and not request.url.startswith("data:"):
                problems.append(f"the page asked for {request.url}")

        def note_dialog(dialog):
            problems.append(f"the page opened a dialog: {dialog.message}")
            dialog.dismiss()

        page = context.new_page()
        page.on("request", note_request)
        page.on("dialog", note_dialog)
        page.on("pageerror", lambda error: problems.append(f"script error: {error}"))
        page.goto(address)
        return page

    yield open_page
    context.close()
    assert not problems
