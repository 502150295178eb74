"""The grid of features, and the tables of operators."""

from docs import features, operators
from harness.results.reading import read_results
from tests.support.made_results import REAL, MadeResults


def test_the_grid_has_each_features_newest_emulated_verdict_and_names_what_fails(tmp_path):
    made, shipped = (
        MadeResults(tmp_path),
        ["224-vllm-lora", "228-vllm-sleep", "324-sglang-lora", "100-vllm-smoke"],
    )
    made.add("sglang==1.0.1", "error", scenario="324-sglang-lora")
    made.add("vllm==0.35.0", "error", scenario="224-vllm-lora")
    made.add("vllm==0.35.0", "passed", scenario="224-vllm-lora", night=1)
    made.add("vllm==0.35.0", "passed", scenario="228-vllm-sleep", **REAL)
    made.add("vllm==0.35.0", "passed", scenario="100-vllm-smoke")

    lines = features.page([item.result for item in read_results([tmp_path]).results], shipped).splitlines()

    assert [line for line in lines if line.startswith("| ")] == [
        "| NN | Feature | `vllm==0.35.0` | `sglang==1.0.1` |",
        "| 24 | lora | passed | error |",
        "| 28 | sleep |  |  |",
        "| | **Passed** | 1 of 1 | 0 of 1 |",
        "| Scenario | Target | Reason |",
        "| 324-sglang-lora | `sglang==1.0.1` | `The download failed.` |",
    ]


def test_a_cell_with_no_new_result_keeps_its_verdict_and_reason(tmp_path):
    shipped = ["224-vllm-lora", "228-vllm-sleep", "324-sglang-lora"]
    old, new = MadeResults(tmp_path / "old"), MadeResults(tmp_path / "new")
    old.add("sglang==1.0.1", "error", scenario="324-sglang-lora")
    old.add("vllm==0.35.0", "error", scenario="224-vllm-lora")
    old.add("vllm==0.35.0", "not-applicable", scenario="228-vllm-sleep")
    new.add("vllm==0.35.0", "passed", scenario="224-vllm-lora", night=1)
    before, after = ([item.result for item in read_results([tmp_path / n]).results] for n in ("old", "new"))

    text = features.page(after, shipped, features.page(before, shipped))

    assert text == features.page(before + after, shipped)
    assert "| | **Passed** | 1 of 1 | 0 of 1 |" in text


def test_only_a_new_or_changed_operator_is_news():
    now = {"_C.same": ("a", True), "_C.changed": ("b", True), "_C.added": ("c", False)}
    assert [*operators.news({"_C.same": "a", "_C.changed": "x", "_C.gone": "y"}, now)] == [
        "- `_C.changed` has changed, and has a stand-in.",
        "- `_C.added` is new, and has no stand-in.",
    ]
    assert [*operators.table("x==1", now)][-1] == "| `_C` | `same`, `changed` | `added` |"
