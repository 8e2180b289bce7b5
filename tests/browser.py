"""Real Chromium for tests of reports. A test module imports `chromium` and `open_report`, and uses the second."""

import shutil

import pytest

PHONE, DESK = 375, 1200
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def chromium(unavailable):
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        unavailable("Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def open_report(chromium):
    """Open a file, and check what holds for every report: no request, no error, no broken image, no overflow."""
    context = chromium.new_context(offline=True)

    def open_(path, width=DESK):
        page, faults, address = context.new_page(), [], path.resolve().as_uri()
        page.set_viewport_size({"width": width, "height": 900})
        page.on("request", lambda request: request.url == address or faults.append(request.url))
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.goto(address)
        assert faults == []
        assert page.locator("script").count() == 0
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    yield open_
    context.close()
