"""From the first page to a failure: the search, logs, requests, packages and a cell's other runs."""

import json

import pytest

from harness.judge.evidence import Response
from harness.report import cell_pages
from tests.browser.chromium import follow, rows
from tests.support.made_results import SCENARIO, TRACEBACK, add_commit

CHAINED = """Traceback (most recent call last):
  File "/env/vllm/loader.py", line 9, in load
KeyError: 'qweight'

The above exception was the direct cause of the following exception:

"""
PADDING = " and so on" * 20
LONG_LOG = "".join(f"\x1b[32mINFO\x1b[0m 第{number}行 of the log{PADDING}\n" for number in range(1, 501))
STREAM = "".join(f'data: {{"token": "word{number}"}}\n\n' for number in range(2000))
BODY = json.dumps({"prompt": "<b>请说出一种水果</b>"}, ensure_ascii=False)


def fill(made):
    error = json.dumps({"error": "显存不足, overcommitted"})
    failures = {
        "101-long": {"reason": "server: ValueError: " + "very " * 100 + "farfetched\nand a secondline"},
        "102-symptom": {"scenario_text": SCENARIO.replace("AttributeError", "SeldomError")},
        "103-chained": {"log": CHAINED.encode()},
        "104-response": {"responses": [Response(status=400, text=error)]},
        "105-quoted": {"title": "It says unaligned", "reason": "server: ValueError: unaligned"},
    }
    for scenario, fields in failures.items():
        made.add("vllm==0.0.1", "reproduced", scenario=scenario, **fields)
    made.add_row({f"0.1.{number}": "passed" for number in range(16)}, scenario="106-wide")
    stream = Response(status=200, content_type="text/event-stream", text=STREAM, problem="reset")
    made.add(
        "vllm==0.0.1", "reproduced", scenario="107-big", log=LONG_LOG.encode(), responses=[stream], body=BODY
    )
    for night, torch in enumerate(["1", "2", "3"]):
        verdict = ["passed", "other-failure", "reproduced"][night]
        made.add("vllm==0.0.1", verdict, scenario="108-drift", night=night, packages={"torch": torch})
    for digit, generation in ("a3", "c1", "b4", "d2"):
        verdict = "passed" if generation > "2" else "reproduced"
        add_commit(made, digit, int(generation), verdict, scenario="109-commits")


@pytest.fixture(scope="module")
def plain(build):
    return build(fill)


@pytest.fixture(scope="module", params=["plain", "packed"])
def site(request, build, plain):
    """A site with a long history packs its pages."""
    if request.param == "plain":
        return plain
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cell_pages, "MOST_PLAIN", 0)
        packed = build(fill)
    assert (packed.parent / "history").is_dir()
    return packed


def open_cell(page, site, scenario):
    page.goto(site.as_uri())
    follow(page, page.locator("tr", has_text=scenario).locator("td a").first)
    page.locator("#runs").wait_for()
    page.locator("#environment").wait_for()


def test_a_search_finds_any_word_of_a_failure_and_brings_its_cell_into_view(page, plain):
    page.goto(plain.as_uri())
    found = {
        "farfetched secondline": "101",
        "SeldomError": "102",
        "qweight": "103",
        "显存不足 overcommitted": "104",
        "unaligned": "105",
    }
    for words, row in found.items():
        page.locator(".grid").evaluate("grid => (grid.scrollLeft = grid.scrollWidth)")
        page.get_by_role("searchbox").fill(words)
        assert rows(page) == [row]
        cell, lead = (page.locator(name).bounding_box() for name in ("td.found", "thead .lead"))
        assert lead["x"] + lead["width"] - 1 <= cell["x"] < 1300, words


def test_a_line_in_the_middle_of_a_long_log_has_a_link_that_lasts(page, site):
    open_cell(page, site, "107-big")
    page.locator("#logs summary").click()
    page.get_by_label("Go to line").fill("250")
    follow(page, page.get_by_role("button", name="Go"))
    page.wait_for_url("**/logs/*#log-server-L250")
    page.reload()
    assert page.locator(".chosen span").text_content() == f"INFO 第250行 of the log{PADDING}\n"
    assert 0 < page.locator(".chosen").bounding_box()["y"] < 900
    follow(page, page.get_by_role("link", name="The whole file"))
    plain = LONG_LOG.replace("\x1b[32m", "").replace("\x1b[0m", "")
    assert page.locator("pre").text_content() == plain + TRACEBACK


def test_the_failing_request_is_open_with_all_of_its_body_and_its_stream(page, site):
    open_cell(page, site, "107-big")
    assert page.locator("#requests details[open] summary b").all_inner_texts() == ["chat"]
    assert page.locator("#requests details[open] pre").first.inner_text() == BODY
    follow(page, page.get_by_role("link", name="Open all of it"))
    assert page.locator("pre").text_content() == STREAM


def test_a_failure_is_compared_with_the_last_pass_and_older_runs_link_to_later_ones(page, site):
    open_cell(page, site, "108-drift")
    assert page.locator("#packages details").first.locator("td").all_inner_texts() == ["torch", "1", "3"]
    newest = page.url
    follow(page, page.locator("#runs a").last)
    page.locator("#runs").wait_for()
    assert page.locator("#runs td:first-child", has_text="(later)").count() == 2
    follow(page, page.locator("#runs a").first)
    assert page.url == newest


def test_any_two_cells_can_be_compared_and_the_choice_survives_a_reload(page, plain):
    open_cell(page, plain, "108-drift")
    follow(page, page.get_by_role("link", name="Compare with another cell"))
    page.get_by_text("1 package differs").wait_for()
    page.get_by_label("Second scenario").select_option("106-wide")
    for _ in range(2):
        page.get_by_text("2 packages differ").wait_for()
        shown = page.locator("#differences td").all_inner_texts()
        assert shown == ["torch", "3", "2.2.1", "vllm", "0.0.1", "0.1.15"]
        page.reload()


def test_commits_stand_in_the_order_of_history_with_their_subjects(page, plain):
    page.goto(plain.as_uri())
    assert page.locator("thead .commit").all_text_contents() == [f"Change number {n}" for n in range(1, 5)]
    verdicts = page.locator("tr", has_text="109-commits").locator("td a").all_text_contents()
    assert [text.split()[0] for text in verdicts] == ["reproduced", "reproduced", "passed", "passed"]
