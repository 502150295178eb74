"""Pages in headless Chromium. Each test also fails on a console error, or a request to anywhere else."""

import pytest

from harness.progress import Progress
from harness.report.site import write_site
from tests.browser.chromium import open_browser, why_no_browser
from tests.support.made_results import MadeResults, add_showcase


@pytest.fixture(scope="session")
def browser():
    if reason := why_no_browser():
        pytest.skip(reason)
    with open_browser() as browser:
        yield browser


@pytest.fixture(scope="session")
def tab(browser):
    """One for all tests, with its list of complaints. Opening a tab takes longer than most tests do."""
    page, complaints = browser.new_page(), []
    page.on(
        "console", lambda message: message.type in ("error", "warning") and complaints.append(message.text)
    )
    page.on("pageerror", complaints.append)
    page.on("requestfailed", lambda request: complaints.append(request.url))
    local = ("file:", "http://127.0.0.1:")
    page.on("request", lambda request: request.url.startswith(local) or complaints.append(request.url))
    return page, complaints


@pytest.fixture
def page(tab):
    page, complaints = tab
    page.goto("about:blank")
    page.set_viewport_size({"width": 1400, "height": 900})
    page.emulate_media(color_scheme="light")
    page.context.clear_permissions()
    page.mouse.move(0, 0)
    complaints.clear()
    yield page
    assert complaints == []


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Give the first page of a site whose results `fill` adds."""

    def build(fill):
        made = MadeResults(tmp_path_factory.mktemp("results"))
        fill(made)
        return write_site([made.root], tmp_path_factory.mktemp("site"), Progress())

    return build


@pytest.fixture(scope="session")
def showcase(build):
    return build(add_showcase)
