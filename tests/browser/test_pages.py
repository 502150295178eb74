import mimetypes
import re

from tests.browser.chromium import follow
from tests.support.loopback import Answer, LoopbackServer
from tests.support.made_results import MARKUP, add_unruly


class StaticHost(LoopbackServer):
    """Serves a site below a path, as project pages are."""

    def __init__(self, site):
        self.site = site
        super().__init__()

    def answer(self, path, headers):
        file = self.site / path.partition("?")[0].removeprefix("/project/")
        if not file.is_relative_to(self.site) or not file.is_file():
            return Answer(404)
        return Answer(200, file.read_bytes(), {"Content-Type": mimetypes.guess_type(file)[0]})


def test_from_a_surprise_to_its_evidence_and_history_on_a_static_host(page, showcase):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    with StaticHost(showcase.parent) as host:
        page.goto(f"http://{host.address}/project/index.html")
        follow(page, page.locator("#summary a").first)
        assert "AttributeError" in page.locator("#sighting pre").inner_text()
        page.get_by_role("button", name="Copy").click()
        page.get_by_role("button", name="Copied").wait_for()
        command = r"repro run /\S+/003-rank --variant emulated --at 'vllm==0.9.1 vllm-ascend==0.9.1rc1'"
        assert re.fullmatch(command, page.evaluate("navigator.clipboard.readText()"))
        page.locator("#logs summary").click()
        assert page.locator("#logs pre").is_visible()
        follow(page, page.locator("#runs a"))
        assert "passed" in page.locator("h1").inner_text()
        follow(page, page.get_by_role("link", name="See the scenario"))
        assert page.locator("#history a").count() == 3
        follow(page, page.get_by_role("link", name="Repro Matrix"))
        assert page.locator("#summary h2").inner_text() == "1 surprise"


def test_a_bisections_step_opens_its_run(page, showcase):
    page.goto(showcase.as_uri())
    follow(page, page.get_by_role("link", name="001-chat", exact=True).first)
    follow(page, page.locator("#bisections").get_by_role("link", name="vllm==0.4.1"))
    assert page.title() == "reproduced (emulated): 001-chat vllm==0.4.1"


def test_verdicts_differ_by_symbol_and_word(page, showcase):
    page.goto(showcase.as_uri())
    pairs = page.locator(".grid td a").evaluate_all(
        "all => all.map((a) => [a.firstChild.data.trim(), getComputedStyle(a, '::before').content])"
    )
    symbols = dict(pairs)
    assert len(symbols) == len(set(symbols.values())) == 6


def test_foreign_text_does_nothing(page, build):
    pages = list(build(add_unruly).parent.rglob("*.html"))
    assert len(pages) == 4
    for file in pages:
        page.goto(file.as_uri())
        if file.name == "compare.html":
            page.get_by_text("No packages differ").wait_for()
        text = page.locator("body").text_content() + " ".join(
            page.locator("optgroup").evaluate_all("all => all.map((group) => group.label)")
        )
        assert MARKUP in text
        assert "你好" in text
        assert page.evaluate("[window.harmed ?? null, document.images.length]") == [None, 0]


def test_an_empty_folder_says_what_to_run(page, build):
    page.goto(build(lambda made: None).as_uri())
    assert page.get_by_text("repro run 001").is_visible()


def test_the_matrix_needs_no_script(browser, showcase):
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(showcase.as_uri())
        assert page.locator(".grid td a:visible").count() == 16
