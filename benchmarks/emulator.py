"""The emulator's disk, time and memory, beside its first design: `python -m benchmarks.emulator`.

It installs vLLM twice from your package index, and needs 16 GB of free disk.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.measuring import REFERENCE, REPRO, check_out_reference, describe_machine, holds
from tests.support import REPOSITORY

SMOKE = "scenarios/100-vllm-smoke/scenario.toml"
OUR_COMMAND = "{{ serve_command('vllm') }}"
DEFAULT_COMMAND = "vllm serve {{ model }} --port {{ port }} --max-model-len 1024"
_SECONDS_BETWEEN_SAMPLES = 0.25


@dataclass(frozen=True)
class Checkout:
    tree: Path
    work: Path
    """Holds its cache, its scenarios and its results."""
    target: str

    @property
    def cache(self) -> Path:
        return self.work / "cache"

    def seconds(self, command: str = OUR_COMMAND, *, warm_start: bool = True) -> float:
        """Of the smoke cell, with its server started by `command`."""
        if not warm_start:
            shutil.rmtree(self.cache / "starts", ignore_errors=True)
        started = time.perf_counter()
        self._finish(self._start(command))
        return time.perf_counter() - started

    def peak_gigabytes(self, command: str) -> float:
        """Of all the cell's processes together. Sampling takes time, so this run is not timed."""
        process, peak = self._start(command), 0
        while process.poll() is None:
            peak = max(peak, sum(map(_memory, _family(process.pid))))
            time.sleep(_SECONDS_BETWEEN_SAMPLES)
        self._finish(process)
        return peak / 1e9

    def cache_gigabytes(self) -> float:
        """A file with several hard links counts once."""
        files = (Path(folder, name).lstat() for folder, _, names in os.walk(self.cache) for name in names)
        return sum({file.st_ino: file.st_blocks * 512 for file in files}.values()) / 1e9

    def _start(self, command: str) -> subprocess.Popen[bytes]:
        text = (self.tree / SMOKE).read_text(encoding="utf-8")
        assert OUR_COMMAND in text, f"{SMOKE} no longer starts its server with {OUR_COMMAND}."
        (folder := self.work / "100-vllm-smoke").mkdir(parents=True, exist_ok=True)
        (folder / "scenario.toml").write_text(text.replace(OUR_COMMAND, command), encoding="utf-8")
        variables = {**os.environ, "PYTHONPATH": str(self.tree), "REPRO_CACHE": str(self.cache)}
        for name in ("PYTHONDONTWRITEBYTECODE", "REPRO_IMAGES"):
            variables.pop(name, None)
        arguments = [*REPRO, "run", str(folder), "--variant=emulated", f"--at={self.target}", "--json"]
        with (self.work / "out").open("wb") as out, (self.work / "err").open("wb") as err:
            return subprocess.Popen(arguments, cwd=self.work, env=variables, stdout=out, stderr=err)

    def _finish(self, process: subprocess.Popen[bytes]) -> None:
        """A cell that fails may well be quick, so only one that passed at once is measured."""
        if process.wait() == 0:
            (cell,) = json.loads((self.work / "out").read_bytes())["cells"]
            if cell["verdict"] == "passed":
                return
        printed = "".join((self.work / name).read_text()[-3000:] for name in ("err", "out"))
        sys.exit(f"The cell did not pass in {self.tree}:\n{printed}")


def _family(pid: int) -> Iterator[int]:
    parents = {}
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parents[int(file.parent.name)] = int(file.read_text().rpartition(")")[2].split()[1])
    generation = {pid}
    while generation:
        yield from generation
        generation = {child for child, parent in parents.items() if parent in generation}


def _memory(pid: int) -> int:
    """A page that several processes share is divided among them."""
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("\nPss:")[1].split()[0]) * 1024
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="take the median of this many")
    parser.add_argument("--at", default="vllm==0.35.0", help="the target")
    options = parser.parse_args()
    print(describe_machine(), flush=True)
    with tempfile.TemporaryDirectory(prefix="benchmark-") as name:
        root = Path(name)
        old = Checkout(check_out_reference(root / "reference"), root / "old", options.at)
        new = Checkout(REPOSITORY, root / "new", options.at)
        sizes = []
        for label, checkout in ((f"At {REFERENCE}", old), ("Now", new)):
            cold = checkout.seconds()
            sizes.append(checkout.cache_gigabytes())
            print(f"{label + ', cold':34}{cold:7.1f} s {sizes[-1]:6.2f} GB of cache", flush=True)
        cells = {
            f"At {REFERENCE}, which is eager": old.seconds,
            "Now, with no warm start": partial(new.seconds, warm_start=False),
            "Now": new.seconds,
            "Default flags, no warm start": partial(new.seconds, DEFAULT_COMMAND, warm_start=False),
        }
        memory = new.peak_gigabytes(DEFAULT_COMMAND)
        rounds = [[time_it() for time_it in cells.values()] for _ in range(options.rounds)]
    before, first, smoke, default = medians = [statistics.median(each) for each in zip(*rounds, strict=True)]
    for label, seconds in zip(cells, medians, strict=True):
        print(f"{label:34}{seconds:7.1f} s")
    print(f"With no warm start, the smoke cell takes {first / before:.2f} of the time.")
    claims = [
        holds(f"the cache after one cold cell is at most 5 GB: {sizes[-1]:.2f}", sizes[-1] <= 5),
        holds(f"the smoke cell is no slower: {smoke / before:.2f} of the time", smoke <= before),
        holds(
            f"default flags take at most 3 times the smoke cell: {default / smoke:.2f}", default <= 3 * smoke
        ),
        holds(f"default flags take under 6 GB of memory: {memory:.2f}", memory < 6),
    ]
    return int(not all(claims))


if __name__ == "__main__":
    sys.exit(main())
