"""Write releases.md, the table of what has run on emulated devices: `python docs/releases.py RESULTS...`."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness import locations
from harness.results import Result
from harness.results.reading import read_results
from harness.versions import Target

_ENGINES = ("vllm-ascend", "sglang", "vllm")  # A target belongs to the first that it names.
_VERDICTS = ("reproduced", "passed", "other-failure", "error")
_HEAD = """\
# Releases that have run

The newest verdict of each shipped scenario on each release, with no real device. `nox -s releases -- RESULTS`
writes this page from the results of `nox -s catalog`. A smoke scenario passes only with the right greedy
text. Other releases run through `--at`, and what the emulator lacks for one gives `error`.

| Target | Smoke | Bugs reproduced | Bugs absent | Other |
|---|---|---|---|---|
"""


def page(results: Iterable[Result], shipped: Sequence[str]) -> str:
    """`results` come oldest first."""
    newest: dict[str, dict[str, str]] = defaultdict(dict)
    for result in results:
        if result.scenario in shipped and result.verdict in _VERDICTS and not result.hardware.needs_devices:
            newest[result.target][result.scenario] = result.verdict
    released = [target for target in newest if not Target.parse(target).unreleased]
    return _HEAD + "".join(_row(target, newest[target]) for target in sorted(released, key=_order))


def _order(target: str) -> tuple[object, ...]:
    versions = Target.parse(target).versions
    engine = next(name for name in _ENGINES if name in versions)
    return -_ENGINES.index(engine), versions[engine], target


def _row(target: str, verdicts: dict[str, str]) -> str:
    smoke = [verdict for scenario, verdict in verdicts.items() if scenario.endswith("-smoke")]
    bugs = sorted(
        (scenario[:3], verdict) for scenario, verdict in verdicts.items() if "-smoke" not in scenario
    )
    columns = (
        smoke,
        *([number for number, verdict in bugs if verdict == wanted] for wanted in _VERDICTS[:2]),
        [f"{number}: {verdict}" for number, verdict in bugs if verdict in _VERDICTS[2:]],
    )
    return f"| `{target}` | {' | '.join(', '.join(column) for column in columns)} |\n"


def main(folders: Sequence[str]) -> None:
    results = [stored.result for stored in read_results(map(Path, folders)).results]
    text = page(results, [folder.name for folder in locations.shipped_scenarios().iterdir()])
    if text == _HEAD:
        sys.exit("Those folders hold no result of a shipped scenario. Run `nox -s catalog` first.")
    Path(__file__).with_suffix(".md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
