import pytest

from tests.browser.chromium import rows


@pytest.mark.parametrize(
    ("label", "value", "query", "shown"),
    [
        ("Engine", "sglang", "engine=sglang", ["004"]),
        ("Engine", "vllm-ascend + vllm", "engine=vllm-ascend+%2B+vllm", ["003"]),
        ("Hardware", "real", "hardware=real", ["001"]),
        ("Hardware", "emulated", "hardware=emulated", ["001", "002", "003"]),
        ("Hardware", "ascend", "hardware=ascend", ["003"]),
        ("Verdict", "other-failure", "verdict=other-failure", ["004", "001"]),
        ("Verdict", "error", "verdict=error", ["004"]),
        ("Verdict", "flaky", "verdict=flaky", ["002"]),
        ("Verdict", "disagrees", "verdict=disagrees", ["001", "001"]),
    ],
)
def test_a_choice_narrows_the_rows_and_lives_in_the_address(page, showcase, label, value, query, shown):
    page.goto(showcase.as_uri())
    page.get_by_role("combobox", name=label).select_option(value)
    assert (rows(page), page.url) == (shown, f"{showcase.as_uri()}?{query}")
    page.reload()
    assert (rows(page), page.get_by_role("combobox", name=label).input_value()) == (shown, value)


@pytest.mark.parametrize(
    ("words", "shown"),
    [("乱码", ["002"]), ("CHAT h100", ["001"]), ("decoding_config", ["001", "002", "003"])],
)
def test_search_finds_titles_devices_and_exceptions(page, showcase, words, shown):
    page.goto(showcase.as_uri())
    page.get_by_role("searchbox").fill(words)
    page.get_by_role("searchbox").press("Enter")
    assert rows(page) == shown
    page.reload()
    assert rows(page) == shown


def test_filters_combine_and_clear(page, showcase):
    page.goto(showcase.as_uri())
    page.get_by_label("Surprises only").check()
    assert (rows(page), page.locator("#shown").inner_text()) == (["003"], "1 of 5 rows")
    page.get_by_role("combobox", name="Hardware").select_option("real")
    assert (rows(page), page.get_by_text("No row matches").is_visible()) == ([], True)
    page.get_by_role("button", name="Clear").click()
    assert (len(rows(page)), page.url) == (5, showcase.as_uri())


def test_filters_are_still_there_after_a_visit_to_a_cell(page, showcase):
    page.goto(showcase.as_uri())
    page.get_by_label("Surprises only").check()
    page.locator("td.surprise a").click()
    page.wait_for_url("**/cells/*")
    page.go_back()
    assert rows(page) == ["003"]


@pytest.mark.parametrize("query", ["engine=gone", "verdict=%7B%22", "hardware=tpu", "surprises=maybe"])
def test_an_unknown_value_matches_no_row_and_says_so(page, showcase, query):
    page.goto(f"{showcase.as_uri()}?{query}&other=1")
    assert rows(page) == []
    assert f"The filter “{query.partition('=')[0]}” has no value" in page.get_by_role("alert").inner_text()
    page.get_by_role("button", name="Clear").click()
    assert (len(rows(page)), page.locator("#unknown").is_visible()) == (5, False)
