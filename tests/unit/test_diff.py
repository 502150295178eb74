import datetime
import json

import pytest

from harness.report.diff import compare
from harness.report.diff_formats import FORMATS
from harness.results.reading import read_results
from tests.support.made_results import FIRST_NIGHT, REAL, MadeResults


class Nights:
    def __init__(self, root):
        self._sides = MadeResults(root / "old"), MadeResults(root / "new")

    def old(self, verdict, target="vllm==0.4.1", **fields):
        self._sides[0].add(target, verdict, **{"night": 0, **fields})

    def new(self, verdict, target="vllm==0.4.1", **fields):
        self._sides[1].add(target, verdict, **{"night": 5, **fields})

    @property
    def comparison(self):
        return compare(*(read_results([side.root]).results for side in self._sides))

    @property
    def kinds(self):
        return [change.kind for change in self.comparison.changes]


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "expected", "kind", "code"),
    [
        ("passed", "passed", "passed", None, 0),
        ("reproduced", "reproduced", "passed", None, 0),
        ("passed", "reproduced", "passed", "regression", 1),
        ("other-failure", "reproduced", "reproduced", "regression", 1),
        ("passed", "other-failure", "passed", "new-failure", 1),
        ("reproduced", "other-failure", "reproduced", "new-failure", 1),
        ("reproduced", "passed", "reproduced", "fix", 1),
        ("reproduced", "passed", "passed", "fix", 0),
        ("passed", "error", None, "stopped", 3),
        ("reproduced", "skipped", None, "stopped", 3),
        ("passed", "not-applicable", None, "stopped", 3),
        ("passed", None, None, "stopped", 3),
        (None, "passed", "passed", "started", 0),
        ("error", "reproduced", "reproduced", "started", 0),
        (None, "reproduced", "passed", "regression", 1),
        ("skipped", "other-failure", "passed", "new-failure", 1),
        (None, "error", None, "new-error", 3),
        ("error", "error", None, None, 0),
        ("skipped", None, None, None, 0),
        (None, "skipped", None, None, 0),
    ],
)
def test_kinds_and_exit_codes(nights, old, new, expected, kind, code):
    nights.old("passed", scenario="002-steady")
    nights.new("passed", scenario="002-steady")
    if old:
        nights.old(old)
    if new:
        nights.new(new, expected=expected)
    assert (nights.kinds, nights.comparison.exit_code) == ([kind] * bool(kind), code)


def test_a_night_on_which_nothing_ran_is_never_green(nights):
    assert nights.comparison.exit_code == 3


def test_a_regression_wins_over_a_cell_that_stopped(nights):
    nights.old("passed")
    nights.old("passed", "vllm==0.4.2")
    nights.new("reproduced", "vllm==0.4.2")
    assert (nights.kinds, nights.comparison.exit_code) == (["regression", "stopped"], 1)


def test_another_runners_skip_hides_no_verdict(nights):
    nights.old("passed", **REAL)
    nights.new("passed", **REAL)
    nights.new("skipped", **REAL)
    assert nights.kinds == []


def test_an_error_after_a_verdict_stops_a_cell_and_a_verdict_after_an_error_does_not(nights):
    for target, verdicts in {"vllm==1": ("passed", "error"), "vllm==2": ("error", "passed")}.items():
        nights.old("passed", target)
        for verdict in verdicts:
            nights.new(verdict, target)
    assert [(item.kind, item.result.target) for item in nights.comparison.changes] == [("stopped", "vllm==1")]


def test_an_error_in_between_hides_no_regression(nights):
    nights.old("passed")
    nights.old("error")
    nights.new("reproduced")
    assert nights.kinds == ["regression"]


def test_each_device_model_is_compared_with_itself(nights):
    other = {**REAL, "device_model": "NVIDIA A100"}
    nights.old("passed", **REAL)
    nights.old("reproduced", **other)
    nights.new("reproduced", **other)
    (change,) = nights.comparison.changes
    assert (change.kind, change.result.device_model) == ("stopped", "NVIDIA H100")


def test_another_profile_is_named_as_a_possible_cause(nights):
    nights.old("passed", profile="a100")
    nights.new("reproduced", profile="h100")
    (change,) = nights.comparison.changes
    assert (change.kind, change.differences) == ("regression", ["the profile"])


def test_a_replaced_device_is_named_as_a_possible_cause(nights):
    nights.old("passed", **REAL)
    nights.new("reproduced", **{**REAL, "device_model": "NVIDIA A100"})
    (change,) = nights.comparison.changes
    assert (change.kind, change.differences) == ("regression", ["the device model"])


def test_latest_is_one_cell_across_releases_and_shows_its_drift(nights):
    day = FIRST_NIGHT.date()
    nights.old("passed", "vllm==1.0", as_of=day, packages={"torch": "2.0"})
    nights.new("other-failure", "vllm==1.1", as_of=day + datetime.timedelta(5), packages={"torch": "2.1"})
    (change,) = nights.comparison.changes
    assert change.kind == "new-failure"
    assert "torch 2.0 -> 2.1" in change.differences


def test_a_branch_is_one_cell_as_it_moves(nights):
    nights.old("passed", f"vllm@git+https://example.org/vllm@{'a' * 40}")
    nights.new("reproduced", f"vllm@git+https://example.org/vllm@{'b' * 40}", expected=None)
    assert nights.kinds == ["regression"]


def test_a_chosen_day_is_another_cell(nights):
    nights.old("passed")
    nights.new("passed")
    nights.new("other-failure", as_of=datetime.date(2025, 1, 1))
    assert nights.kinds == ["started"]


def test_every_format_tells_of_a_flaky_regression(nights):
    nights.old("passed")
    nights.new(["reproduced", "passed"], expected="passed")
    text, markdown, document = (FORMATS[name](nights.comparison) for name in ("text", "markdown", "json"))
    assert "001-chat [emulated] vllm==0.4.1: passed -> reproduced (flaky: 1 reproduced, 1 passed)" in text
    assert "| passed | reproduced (flaky: 1 reproduced, 1 passed) |" in markdown
    (change,) = json.loads(document)["changes"]
    assert (change["kind"], change["old"]["verdict"], change["new"]["flaky"]) == (
        "regression",
        "passed",
        True,
    )


def test_text_from_a_log_stays_within_its_place_in_the_table(nights):
    nights.old("passed")
    nights.new("reproduced", reason="a | b\n``c`` \x1b[2J<img>")
    row = FORMATS["markdown"](nights.comparison).splitlines()[-1]
    assert row.endswith("| ``` a \\| b ``c`` \u241b[2J<img> ``` |")
