"""Flaky cells, a scenario's history and the grid of features."""

import pytest

from harness.scenario.format import Hardware
from tests.browser.chromium import follow


@pytest.fixture(scope="module")
def site(build):
    def fill(made):
        made.add_row({"0.4.0": "passed", "0.4.1": "reproduced", "0.4.2": "passed"}, night=9)
        for night in range(10):
            made.add(
                "vllm==0.4.3", "reproduced" if night % 3 == 1 else "passed", night=night, expected="passed"
            )
        made.add_row({f"0.5.{number}": "passed" for number in range(30)}, night=9)
        made.add("vllm==0.5.0", scenario="201-vllm-lora", night=9)
        made.add("vllm==0.5.0", "other-failure", scenario="202-vllm-speculation", night=9)
        made.add("sglang==1.0", scenario="301-sglang-lora", night=9, hardware=Hardware())

    return build(fill)


def test_a_cell_that_fails_three_nights_in_ten_is_flaky_everywhere(page, site):
    page.goto(site.as_uri() + "?compact=1")
    assert page.locator("#flaky summary").inner_text() == "1 flaky cell"
    observed = page.locator(".observed", has_text="flaky").inner_text()
    assert observed == "broke in 0.4.1, fixed in 0.4.2; flaky: reproduced on 0.4.3"
    looks = "(a) => [getComputedStyle(a, '::before').content, getComputedStyle(a).backgroundImage]"
    flaky, steady = (
        page.locator(f"td.passed{which} a").first.evaluate(looks) for which in (".flaky", ":not(.flaky)")
    )
    assert flaky[0] != steady[0]
    assert flaky[1] != steady[1]


def test_the_days_of_a_history_stay_in_view(page, site):
    page.goto((site.parent / "scenarios/001-chat.html").as_uri())
    page.locator(".nights tbody tr").last.scroll_into_view_if_needed()
    assert page.locator(".nights").evaluate("box => box.scrollTop") > 100
    for heading in (page.locator("#history h2"), page.locator(".nights thead th").last):
        assert heading.evaluate(
            """(heading) => {
              const box = heading.getBoundingClientRect();
              return heading.contains(document.elementFromPoint(box.left + 5, box.top + box.height / 2));
            }"""
        )


def test_features_have_a_view_with_the_engines_side_by_side(page, site):
    page.goto(site.as_uri())
    follow(page, page.get_by_role("link", name="Features"))
    lines = [" ".join(text.split()) for text in page.locator("#features tr").all_inner_texts()]
    assert lines == [
        "Feature vllm sglang",
        "0.5.0 1.0",
        "01 lora ✓ passed ✓ passed",
        "02 speculation ▲ other-failure",
        "Passed 1 of 2 1 of 1",
    ]
    follow(page, page.locator("#features a.other-failure"))
    assert page.title() == "other-failure (emulated): 202-vllm-speculation vllm==0.5.0"
