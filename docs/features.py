"""Write features.md, the grid of features by engine: `python docs/features.py RESULTS...`."""

import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from harness import locations
from harness.results.model import Result
from harness.results.reading import read_results
from harness.scenario.versions import Target

FEATURE = re.compile(r"(?P<engine>[234])(?P<number>\d\d)-[a-z]+-(?P<name>.+)")
_HEAD = """\
# Features

Each feature has a scenario for each engine that offers it. The ids are 2NN for vLLM, 3NN for SGLang and 4NN
for vllm-ascend, where NN is the number below. So `repro run 324` runs LoRA on SGLang, and `--at` names
another release. To write a scenario for a bug in one of these features, start from a copy of its scenario.

A cell passes only if the feature was used and the answer is right. A metric, a count, a log line or the model
itself shows the first. The second is the known greedy text of `tiny:llama`, or a [comparison with
transformers](scenario-format.md#is-the-answer-right).

These cells ran on emulated devices. Each scenario also has a variant for a real device, which has never run.
A blank means that the cell has no scenario or has not run. `nox -s features -- RESULTS` writes this page from
a folder of results.
"""


def page(results: Iterable[Result], shipped: Sequence[str]) -> str:
    """`results` come oldest first."""
    newest: dict[str, dict[str, Result]] = defaultdict(dict)
    for result in results:
        found = FEATURE.fullmatch(result.scenario)
        if found and result.scenario in shipped and result.hardware.emulated:
            newest[result.target][found["number"]] = result
    names = {found["number"]: found["name"] for found in map(FEATURE.fullmatch, sorted(shipped)) if found}

    def order(target: str) -> tuple[object, ...]:
        return next(iter(newest[target].values())).scenario[0], *Target.parse(target).versions.values()

    columns = {target: newest[target] for target in sorted(newest, key=order)}
    return "\n".join([_HEAD, *_grid(dict(sorted(names.items())), columns), *_failures(columns), ""])


def _grid(names: dict[str, str], columns: dict[str, dict[str, Result]]) -> Iterator[str]:
    yield f"| NN | Feature | {' | '.join(f'`{target}`' for target in columns)} |"
    yield "|---" * (2 + len(columns)) + "|"
    for number, name in names.items():
        verdicts = (cells[number].verdict if number in cells else "" for cells in columns.values())
        yield f"| {number} | {name} | {' | '.join(verdicts)} |"
    counts = (
        f"{sum(result.verdict == 'passed' for result in cells.values())} of {len(cells)}"
        for cells in columns.values()
    )
    yield f"| | **Passed** | {' | '.join(counts)} |"


def _failures(columns: dict[str, dict[str, Result]]) -> Iterator[str]:
    failed = [
        cell for cells in columns.values() for _, cell in sorted(cells.items()) if cell.verdict != "passed"
    ]
    if failed:
        yield "\n## What does not pass\n\n| Scenario | Target | Reason |\n|---|---|---|"
    for result in failed:
        reason = re.sub(r" Run on a real device.*|/\S+/|[`|]", "", result.reason)
        reason = textwrap.shorten(reason, 200, placeholder=" ...")
        yield f"| {result.scenario} | `{result.target}` | `{reason}` |"


def main(folders: Sequence[str]) -> None:
    results = [stored.result for stored in read_results(map(Path, folders)).results]
    if not any(FEATURE.fullmatch(result.scenario) for result in results):
        sys.exit("Those folders hold no result of a feature's scenario. Run `nox -s catalog` first.")
    shipped = [folder.name for folder in locations.shipped_scenarios().iterdir()]
    Path(__file__).with_suffix(".md").write_text(page(results, shipped), encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
