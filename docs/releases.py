"""Write releases.md, the table of what has run on emulated devices: `python docs/releases.py RESULTS...`."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from harness import locations
from harness.results.model import Result
from harness.results.reading import read_results
from harness.scenario.versions import Target

_ENGINES = ("vllm-ascend", "sglang", "vllm")  # A target belongs to the first that it names.
_VERDICTS = ("reproduced", "passed", "other-failure", "error")
_SMOKE = "-smoke"
_HEAD = """\
# Releases that have run

This table has the newest verdict of each bug and smoke scenario on each release. The numbers are scenario
ids. All of these cells ran without a real device. A smoke scenario starts the engine, and passes only if
greedy sampling gives the expected text.

You can run any other release with `--at`. If it needs something that the emulator does not support, the
verdict is `error`.

To update this page, run `nox -s releases -- RESULTS` on a folder of results, such as those of
`nox -s catalog`. Cells that have no result in that folder keep their verdicts.

| Target | Smoke | Bugs reproduced | Bugs absent | Other |
|---|---|---|---|---|
"""


def page(results: Iterable[Result], shipped: Sequence[str], present: str = "") -> str:
    """`results` come oldest first, and are all newer than the `present` page."""
    newest: dict[str, dict[str, str]] = defaultdict(dict, _read_rows(present))
    for result in results:
        if result.scenario in shipped and result.verdict in _VERDICTS and not result.hardware.needs_devices:
            key = _SMOKE if result.scenario.endswith(_SMOKE) else result.scenario[:3]
            newest[result.target][key] = result.verdict
    released = [target for target in newest if not Target.parse(target).unreleased]
    return _HEAD + "".join(_row(target, newest[target]) for target in sorted(released, key=_order))


def _read_rows(text: str) -> Iterator[tuple[str, dict[str, str]]]:
    for line in text.splitlines():
        if line.startswith("| `"):
            target, smoke, reproduced, passed, other = (part.strip(" `") for part in line.split("|")[1:-1])
            verdicts = dict(re.findall(r"(\d+): ([\w-]+)", other))
            verdicts |= dict.fromkeys(re.findall(r"\d+", reproduced), "reproduced")
            verdicts |= dict.fromkeys(re.findall(r"\d+", passed), "passed")
            yield target, verdicts | ({_SMOKE: smoke} if smoke else {})


def _order(target: str) -> tuple[object, ...]:
    versions = Target.parse(target).versions
    engine = next(name for name in _ENGINES if name in versions)
    return -_ENGINES.index(engine), versions[engine], target


def _row(target: str, verdicts: dict[str, str]) -> str:
    smoke = [verdict for key, verdict in verdicts.items() if key == _SMOKE]
    bugs = sorted(item for item in verdicts.items() if item[0] != _SMOKE)
    columns = (
        smoke,
        *([number for number, verdict in bugs if verdict == wanted] for wanted in _VERDICTS[:2]),
        [f"{number}: {verdict}" for number, verdict in bugs if verdict in _VERDICTS[2:]],
    )
    return f"| `{target}` | {' | '.join(', '.join(column) for column in columns)} |\n"


def main(folders: Sequence[str]) -> None:
    results = [stored.result for stored in read_results(map(Path, folders)).own]
    names = (folder.name for folder in locations.shipped_scenarios().iterdir())
    shipped = [name for name in names if name < "200"]  # features.py has the rest.
    if page(results, shipped) == _HEAD:
        sys.exit("Those folders hold no result of a shipped scenario. Run `nox -s catalog` first.")
    file = Path(__file__).with_suffix(".md")
    file.write_text(page(results, shipped, file.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
