"""Each feature's cell beside its engine's smoke cell: `python -m benchmarks.features [ID...]`.

It installs the engines from your package index, into your own cache. All features take about two hours.
"""

import itertools
import sys
import tempfile

import harness
from benchmarks.measuring import describe_machine, holds
from harness import locations

SMOKE = {"2": "100", "3": "101", "4": "102"}


def run(scenario: str, *at: str) -> harness.CellResult:
    """Without `confirm`, no cell has a warm start."""
    with tempfile.TemporaryDirectory() as folder:
        (result,) = harness.reproduce(scenario, at=at, variant="emulated", results=folder, confirm=False)
    return result


def main(chosen: list[str]) -> int:
    print(describe_machine(), flush=True)
    names = sorted(folder.name for folder in locations.shipped_scenarios().glob("[234]*"))
    ratios = {}
    wanted = (name for name in names if not chosen or name[:3] in chosen)
    for engine, group in itertools.groupby(wanted, lambda name: name[0]):
        results = [run(name) for name in group]
        smoke = run(SMOKE[engine], results[0].target).attempts[0].seconds
        print(f"{results[0].target}: the smoke cell takes {smoke:.0f} s")
        for result in results:
            if result.verdict == "passed":
                ratios[result.scenario] = result.attempts[0].seconds / smoke
            figure = f"{ratios[result.scenario]:.2f}" if result.scenario in ratios else result.verdict
            print(f"{result.scenario:40}{figure}", flush=True)
    if not ratios:
        sys.exit("No such cell has passed. Give ids such as 224, or none for all.")
    slowest = max(ratios, key=ratios.__getitem__)
    return int(not holds(f"the slowest, {slowest}, takes at most three times as long", ratios[slowest] <= 3))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
