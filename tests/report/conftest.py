import shutil

import matplotlib
import pytest

matplotlib.use("Agg")

_FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update "
    "--disable-sync"
)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    found = [path for name in ("chromium", "chromium-browser", "google-chrome") if (path := shutil.which(name))]
    if not found:
        pytest.skip("no Chromium or Chrome is on PATH")
    with playwright.sync_playwright() as driver:
        yield (browser := driver.chromium.launch(executable_path=found[0], args=_FLAGS.split()))
        browser.close()


@pytest.fixture
def visit(browser):
    """Opens a folder's report. The test fails on any script error, dialog or request beyond the file itself."""
    faults, pages = [], []

    def open_report(folder, width=1200):
        address = (folder / "report.html").as_uri()
        pages.append(page := browser.new_page(viewport={"width": width, "height": 900}, offline=True))
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda sent: sent.url.startswith((address, "data:", "blob:")) or faults.append(sent.url))
        page.goto(address)
        page.wait_for_selector("#bars-chart .bars")
        return page

    yield open_report
    for page in pages:
        page.close()
    assert not faults
