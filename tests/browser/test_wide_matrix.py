"""Sixty releases across, and more rows than the window shows."""

import pytest

from harness.report import grids
from tests.support.made_results import add_grid

# What is drawn at the middle of the table, and in the headers above and beside it.
_AT_THE_MIDDLE = """(grid) => {
  const box = grid.getBoundingClientRect();
  const at = (x, y) => document.elementFromPoint(x, y).closest("th, td");
  const [x, y] = [box.right - 60, box.top + box.height / 2];
  const cell = at(x, y);
  if (!cell) return null;
  const [above, beside] = [at(x, box.top + 8), at(box.left + 8, y)];
  return [above.textContent.trim(), beside.querySelector("a").textContent, cell.querySelector("a").href];
}"""


@pytest.fixture(scope="module")
def wide(build):
    def fill(made):
        add_grid(made, 18, 60, log_lines=1)
        made.add("vllm==0.3.0", scenario="999-sparse")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(grids, "_MOST_CELLS", 0)  # The last row's gaps are joined, as in a large table.
        return build(fill)


def middle(page):
    grid = page.locator(".grid")
    grid.evaluate("grid => grid.scrollIntoView()")
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return page.wait_for_function(_AT_THE_MIDDLE, arg=grid.element_handle()).json_value()


def test_it_opens_at_the_newest_release(page, wide):
    page.goto(wide.as_uri())
    assert middle(page)[0] == "0.5.9"


@pytest.mark.parametrize(("width", "query"), [(1400, ""), (390, ""), (1400, "?compact=1")])
def test_headers_stay_in_view_and_belong_to_the_cell(page, wide, width, query):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(wide.as_uri() + query)
    seen = []
    for share in (0.5, 0, 0.9):
        page.locator(".grid").evaluate(
            "(grid, share) => grid.scrollTo((grid.scrollWidth - grid.clientWidth) * share, 400 * share)",
            share,
        )
        seen.append(middle(page))
    assert len({release for release, _, _ in seen}) == 3
    for release, scenario, link in seen:
        page.goto(link)
        assert page.title().endswith(f": {scenario} vllm=={release}")


def test_a_filter_brings_its_cell_into_view(page, wide):
    page.goto(wide.as_uri())
    page.get_by_label("Surprises only").check()
    cell, lead, grid = (
        page.locator(name).first.bounding_box() for name in ("td.surprise", "tbody th", ".grid")
    )
    assert lead["x"] + lead["width"] - 1 <= cell["x"] <= grid["x"] + grid["width"] - cell["width"]


def test_the_tab_key_walks_along_a_row(page, wide):
    page.goto(wide.as_uri())
    page.locator("tbody tr").first.locator("td a").last.focus()
    for _ in range(30):
        page.keyboard.press("Shift+Tab")
        page.evaluate("new Promise((done) => requestAnimationFrame(done))")
    assert page.evaluate("document.activeElement.parentElement.cellIndex") == 30


def test_the_tab_key_enters_a_row_at_its_first_cell(page, wide):
    page.goto(wide.as_uri())
    page.locator("tbody th a").nth(1).focus()
    page.keyboard.press("Tab")
    focused = page.locator("td:has(:focus)")
    assert focused.evaluate("cell => cell.cellIndex") == 1
    lead = page.locator("thead .lead").bounding_box()
    assert focused.bounding_box()["x"] == pytest.approx(lead["x"] + lead["width"], abs=2)


def test_back_returns_to_the_same_place_in_the_grid(page, wide):
    page.goto(wide.as_uri())
    page.locator(".grid").evaluate("grid => grid.scrollTo(2000, 200)")
    before = middle(page)
    box = page.locator(".grid").bounding_box()
    with page.expect_navigation():
        page.mouse.click(box["x"] + box["width"] - 60, box["y"] + box["height"] / 2)
    page.locator("#runs").wait_for()
    with page.expect_navigation():
        page.evaluate("setTimeout(() => history.back(), 50)")  # After this call has answered.
    assert middle(page) == before
