"""How long the report takes to build, to open and to filter. docs/speed.md has the figures.

Run it from the repository's root: python -m benchmarks.report
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tests.browser.chromium import open_browser, why_no_browser
from tests.support.made_results import MadeResults, add_grid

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


def build(results: Path) -> Cost:
    """The whole command, Python's start included."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "harness", "report", str(results)]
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", type=int, nargs="+", default=[1, 10, 50, 100], help="sizes to build")
    sizes = sorted(set(parser.parse_args().scenarios))
    with tempfile.TemporaryDirectory() as folder:
        for scenarios in sizes:
            measure_builds(Path(folder, str(scenarios)), scenarios)
        print(f"The matrix of {sizes[-1]} scenarios by {RELEASES} releases:")
        if reason := why_no_browser():
            print(f"Not measured. {reason}")
        else:
            measure_page(Path(folder, str(sizes[-1]), "site", "index.html"))


if __name__ == "__main__":
    main()
