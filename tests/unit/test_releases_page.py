"""The table of releases that have run."""

from docs.releases import page
from harness.results.reading import read_results
from tests.support.made_results import REAL, MadeResults


def test_it_has_the_newest_emulated_verdicts_of_shipped_scenarios_in_version_order(tmp_path):
    made = MadeResults(tmp_path)
    made.add("vllm==0.10.0", "error", scenario="100-vllm-smoke")
    made.add("vllm==0.10.0", "passed", scenario="100-vllm-smoke", night=1)
    made.add("vllm==0.10.0", "other-failure", scenario="005-a")
    made.add("vllm==0.9.1", "reproduced", scenario="005-a")
    made.add("vllm==0.9.1", "passed", scenario="005-a", night=1, **REAL)
    made.add("vllm==0.9.1", "passed", scenario="900-private")

    text = page([item.result for item in read_results([tmp_path]).results], ["005-a", "100-vllm-smoke"])

    assert text.splitlines()[-2:] == [
        "| `vllm==0.9.1` |  | 005 |  |  |",
        "| `vllm==0.10.0` | passed |  |  | 005: other-failure |",
    ]
    assert page([], [], present=text) == text


def test_a_result_replaces_only_its_own_verdict(tmp_path):
    MadeResults(tmp_path).add("vllm==0.9.1", "passed", scenario="005-a")
    present = "| `vllm==0.9.1` | passed | 004, 005 | 007 | 008: error |"

    text = page([item.result for item in read_results([tmp_path]).results], ["005-a"], present)

    assert text.splitlines()[-1] == "| `vllm==0.9.1` | passed | 004 | 005, 007 | 008: error |"
