import pytest

from harness.judge.evidence import Response
from tests.support.made_results import TRACEBACK, add_showcase


@pytest.fixture(scope="module")
def site(build):
    def fill(made):
        add_showcase(made)
        log = (TRACEBACK + "A line of the log, " * 400 + "\n").encode() * 10  # Too long to show whole.
        responses = [Response(status=200, text="x" * 900)] * 3
        made.add(
            "vllm==0.4.0", ["reproduced", "passed"], night=9, expected="passed", log=log, responses=responses
        )
        (made.add() / "result.json").write_text("{")

    return build(fill)


@pytest.mark.parametrize(("scheme", "width"), [("light", 1400), ("dark", 1400), ("light", 360)])
@pytest.mark.parametrize(
    ("query", "link"),
    [("", None), ("?compact=1&verdict=passed", None), ("", "#summary a"), ("", "a[href$='001-chat.html']")],
    ids=["matrix", "compact", "cell", "scenario"],
)
def test_no_serious_finding_and_no_sideways_scrolling(page, site, scheme, width, query, link):
    axe = pytest.importorskip("axe_playwright_python.sync_playwright").Axe()
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 900})
    page.goto(site.as_uri() + query)
    if link:
        page.goto(page.locator(link).first.evaluate("link => link.href"))
    page.locator("details").evaluate_all("all => all.forEach((details) => (details.open = true))")
    # axe would fetch the style sheets again, which the page's policy forbids.
    found = axe.run(page, options={"preload": False}).response
    assert "color-contrast" in {rule["id"] for rule in found["passes"]}
    serious = [rule for rule in found["violations"] if rule["impact"] in ("serious", "critical")]
    assert [(rule["id"], rule["nodes"][0]["html"]) for rule in serious] == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
