"""Write features.md, the grid of features by engine: `python docs/features.py RESULTS...`."""

import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from harness import locations
from harness.report.features import FEATURE
from harness.results.model import Result
from harness.results.reading import read_results
from harness.scenario.versions import Target

_HEAD = """\
# Features

Each feature has a scenario for each engine that offers it. The ids are 2NN for vLLM, 3NN for SGLang and 4NN
for vllm-ascend, where NN is the number below. So `repro run 324` runs LoRA on SGLang, and `--at` names
another release. To write a scenario for a bug in one of these features, start from a copy of its scenario.

A cell passes only if the feature was used and the answer is right. A metric, a count, a log line or the model
itself shows the first. The second is the known greedy text of `tiny:llama`, or a [comparison with
transformers](scenario-format.md#is-the-answer-right).

These cells ran on emulated devices. Each scenario also has a variant for a real device, which has never run.
A blank means that the cell has no scenario or has not run. `nox -s features -- RESULTS` updates this page
from a folder of results. Cells that have no result in that folder keep their verdicts.
"""


Cells = dict[str, tuple[str, str]]
"""A verdict and its reason, by scenario."""


def page(results: Iterable[Result], shipped: Sequence[str], present: str = "") -> str:
    """`results` come oldest first, and are all newer than the `present` page."""
    features = sorted(filter(FEATURE.fullmatch, shipped))
    newest: dict[str, Cells] = defaultdict(dict, _read(present, features))
    for result in results:
        if result.scenario in features and result.hardware.emulated:
            reason = re.sub(r" Run on a real device.*|/\S+/|[`|]", "", result.reason)
            cell = result.verdict, textwrap.shorten(reason, 200, placeholder=" ...")
            newest[result.target][result.scenario] = cell
    names = {found["number"]: found["name"] for found in map(FEATURE.fullmatch, features) if found}

    def order(target: str) -> tuple[object, ...]:
        return _digit(target), *Target.parse(target).versions.values()

    columns = {target: newest[target] for target in sorted(newest, key=order)}
    return "\n".join([_HEAD, *_grid(dict(sorted(names.items())), columns), *_failures(columns), ""])


def _digit(target: str) -> str:
    """With which the ids of that engine's scenarios begin."""
    return "4" if "ascend" in target else "3" if "sglang" in target else "2"


def _read(text: str, features: Sequence[str]) -> dict[str, Cells]:
    lines = [line for line in text.splitlines() if line.startswith("| ")]
    rows = [[part.strip(" `") for part in line.split("|")[1:-1]] for line in lines]
    reasons = {(row[0], row[1]): row[2] for row in rows if row[0] in features}
    verdicts = {row[0]: row[2:] for row in rows}
    return {
        target: {
            name: (verdict, reasons.get((name, target), ""))
            for name in features
            if name[0] == _digit(target) and name[1:3] in verdicts and (verdict := verdicts[name[1:3]][at])
        }
        for at, target in enumerate(verdicts.get("NN", ()))
    }


def _grid(names: dict[str, str], columns: dict[str, Cells]) -> Iterator[str]:
    yield f"| NN | Feature | {' | '.join(f'`{target}`' for target in columns)} |"
    yield "|---" * (2 + len(columns)) + "|"
    by_number = [{name[1:3]: cell[0] for name, cell in cells.items()} for cells in columns.values()]
    for number, name in names.items():
        yield f"| {number} | {name} | {' | '.join(column.get(number, '') for column in by_number)} |"
    ran = ([verdict for verdict in column.values() if verdict != "not-applicable"] for column in by_number)
    counts = (f"{verdicts.count('passed')} of {len(verdicts)}" for verdicts in ran)
    yield f"| | **Passed** | {' | '.join(counts)} |"


def _failures(columns: dict[str, Cells]) -> Iterator[str]:
    rows = [
        f"| {name} | `{target}` | `{reason}` |"
        for target, cells in columns.items()
        for name, (verdict, reason) in sorted(cells.items())
        if verdict not in ("passed", "not-applicable")
    ]
    if rows:
        yield "\n## What does not pass\n\n| Scenario | Target | Reason |\n|---|---|---|"
    yield from rows


def main(folders: Sequence[str]) -> None:
    results = [stored.result for stored in read_results(map(Path, folders)).own]
    if not any(FEATURE.fullmatch(result.scenario) for result in results):
        sys.exit("Those folders hold no result of a feature's scenario. Run `nox -s catalog` first.")
    shipped = [folder.name for folder in locations.shipped_scenarios().iterdir()]
    file = Path(__file__).with_suffix(".md")
    file.write_text(page(results, shipped, file.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
