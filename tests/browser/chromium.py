"""Start the machine's own Chromium through Playwright, and move about the site in it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from playwright.sync_api import Browser, Locator, Page

_NAMES = ("chromium", "chromium-browser", "google-chrome")


def _executable() -> str | None:
    return os.environ.get("REPRO_CHROMIUM") or next(filter(None, map(shutil.which, _NAMES)), None)


def why_no_browser() -> str | None:
    if find_spec("playwright") is None:
        return "Playwright is not installed."
    return None if _executable() else "There is no chromium on PATH, and REPRO_CHROMIUM names none."


@contextmanager
def open_browser() -> Iterator["Browser"]:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=_executable(), args=["--disable-gpu", "--disable-quic"]
        )
        try:
            yield browser
        finally:
            browser.close()


def follow(page: "Page", link: "Locator") -> None:
    with page.expect_navigation():
        link.click()


def rows(page: "Page") -> list[str]:
    """The number of each row that takes up room."""
    return page.locator(".grid tbody tr").evaluate_all(
        "rows => rows.filter((row) => row.offsetHeight).map((row) => row.textContent.trim().slice(0, 3))"
    )
