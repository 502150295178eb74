import pytest


def rows(page):
    """The number of each row that takes up room."""
    return page.locator(".grid tbody tr").evaluate_all(
        "rows => rows.filter((row) => row.offsetHeight).map((row) => row.textContent.trim().slice(0, 3))"
    )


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


def test_an_address_with_unknown_values_hides_nothing(page, showcase):
    page.goto(showcase.as_uri() + "?engine=gone&verdict=%7B%22&surprises=no&other=1")
    assert len(rows(page)) == 5
