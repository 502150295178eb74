"""How long the report takes to build, to open and to filter. docs/speed.md has the figures.

Run it from the repository's root: python -m benchmarks.report
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import holds
from harness.files import disk_usage
from tests.browser.chromium import open_browser, why_no_browser
from tests.support.made_results import MadeResults, add_grid, add_sparse, repeat_night

RELEASES = 100
REPEATS = 5
# Two frames, since the browser draws the rows that have come into view in the second.
_DRAWN = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(done))))"
_FILTER = f"""async ([name, value]) => {{
  const field = document.getElementById("filters").elements[name];
  await {_DRAWN};
  const started = performance.now();
  field[field.type === "checkbox" ? "checked" : "value"] = value;
  field.dispatchEvent(new Event("input", {{ bubbles: true }}));
  await {_DRAWN};
  return performance.now() - started;
}}"""
_FILTERS = [("q", "05"), ("hardware", "real"), ("verdict", "reproduced"), ("surprises", True)]


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.wall:5.2f} s wall, {self.cpu:5.2f} s CPU, {self.megabytes:3.0f} MB"


def build(results: Path, *options: str) -> Cost:
    """The whole command, Python's start included. The memory is that of its largest process."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "harness", "report", str(results), *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The report was not built.")
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000)


def measure_builds(results: Path, scenarios: int) -> None:
    made = MadeResults(results)
    add_grid(made, scenarios, RELEASES)
    first = build(results)
    made.add("vllm==0.0.1", scenario="000-made-up", night=1)
    print(f"{scenarios * RELEASES:6,} results: all new {first}; one new {build(results)}", flush=True)


def measure_nights(folder: Path, scenarios: int, releases: int, nights: int) -> bool:
    """Every cell runs on every night. That is the most that a night can add."""
    results, site = folder / "nights", folder / "site"
    add_grid(MadeResults(first := results / "00"), scenarios, releases)
    for night in range(1, nights):
        # The report reads only the newest copies of a scenario, and the others would take 1.4 GB.
        repeat_night(first, results / f"{night:02}", night, with_scenarios=night == nights - 1)
    print(f"{scenarios} scenarios, {releases} releases and {nights} nights:", flush=True)
    costs: dict[str, Cost] = {}

    def measure(label: str) -> None:
        cost = costs[label] = build(results, "--out", str(site))
        print(f"  {label:36}{cost}, {cost.cpu / costs['full'].cpu:.3f} of the full CPU time", flush=True)

    measure("full")
    size, taken = sum(file.stat().st_size for file in site.rglob("*") if file.is_file()), disk_usage(site)
    print(f"  The site has {size / 1e6:.0f} MB, and takes {taken / 1e6:.0f} MB of disk.", flush=True)
    measure("nothing new")
    repeat_night(first, results / f"{nights:02}", nights)
    measure("a night added")
    repeat_night(first, results / f"{nights + 1:02}", nights + 1)
    shutil.rmtree(first)
    measure("a night added, the oldest dropped")
    claims = {
        "Adding a night costs at most a tenth of a full build": (
            costs["a night added"].cpu <= costs["full"].cpu / 10
        ),
        "Memory stays under 500 MB": max(cost.megabytes for cost in costs.values()) < 500,
        "The site is under 1 GB": max(size, taken) < 1e9,
    }
    return all([holds(*claim) for claim in claims.items()])  # noqa: C419 - Each is printed.


def measure_sparse(folder: Path) -> bool:
    """Twice the results make twice the rows and twice the columns."""
    sizes = {}
    for scenarios in (250, 500):
        add_sparse(MadeResults(results := folder / f"sparse-{scenarios}"), scenarios, 4)
        build(results)
        sizes[scenarios] = (results / "site/index.html").stat().st_size
        print(f"{scenarios} rows by {scenarios * 4:,} columns and results: {sizes[scenarios] / 1e6:.2f} MB")
    return holds("The first page grows with the results", sizes[500] < 2.2 * sizes[250])


def measure_page(page_file: Path) -> None:
    opens: list[tuple[float, float]] = []
    filters: dict[str, list[tuple[float, float]]] = {}
    with open_browser() as browser:
        for _ in range(REPEATS):
            page = browser.new_page(viewport={"width": 1600, "height": 1000})
            devtools = page.context.new_cdp_session(page)
            devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

            def cpu(devtools=devtools) -> float:
                metrics = devtools.send("Performance.getMetrics")["metrics"]
                return next(item["value"] for item in metrics if item["name"] == "TaskDuration") * 1000

            page.goto(page_file.as_uri())
            opens.append((page.evaluate(f"{_DRAWN}.then(() => performance.now())"), cpu()))
            for name, value in _FILTERS:
                for label, setting in ((f"filter by {name}", value), (f"clear {name}", type(value)())):
                    page.wait_for_timeout(
                        300
                    )  # As a person would, so that work left from before is not counted.
                    before = cpu()
                    filters.setdefault(label, []).append(
                        (page.evaluate(_FILTER, [name, setting]), cpu() - before)
                    )
            page.close()
        print(f"Chromium {browser.version}, until drawn, median of {REPEATS}; CPU is the page's main thread:")
    for label, times in {"open": opens, **filters}.items():
        wall, busy = map(statistics.median, zip(*times, strict=True))
        print(f"  {label:20} {wall:4.0f} ms wall, {busy:4.0f} ms CPU")


def measure_one_night(folder: Path, sizes: list[int]) -> None:
    for scenarios in sizes:
        measure_builds(folder / str(scenarios), scenarios)
    print(f"The matrix of {sizes[-1]} scenarios by {RELEASES} releases:")
    if reason := why_no_browser():
        print(f"Not measured. {reason}")
    else:
        measure_page(folder / str(sizes[-1]) / "site/index.html")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["one-night", "sparse", "nights"], help="default: all")
    parser.add_argument("--scenarios", type=int, nargs="+", default=[1, 10, 50, 100], help="sizes to build")
    parser.add_argument("--releases", type=int, default=60, help="for `nights`")
    parser.add_argument("--nights", type=int, default=30)
    options = parser.parse_args()
    sizes, outcomes = sorted(set(options.scenarios)), []
    with tempfile.TemporaryDirectory() as folder:
        if options.part in (None, "one-night"):
            measure_one_night(Path(folder), sizes)
        if options.part in (None, "sparse"):
            outcomes.append(measure_sparse(Path(folder)))
        if options.part in (None, "nights"):
            outcomes.append(measure_nights(Path(folder), sizes[-1], options.releases, options.nights))
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
