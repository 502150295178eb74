"""Import real bug reports, and run a sample of them: `python -m benchmarks.reports FOLDER`.

FOLDER has reports at any depth: text files, and JSON files with one issue or a list of issues. What a report
shows is decided here by plain patterns, and not by import. A run installs each sampled release.
"""

import argparse
import collections
import hashlib
import json
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import harness
from benchmarks.measuring import describe_machine, holds
from harness.intake.finding.findings import Findings, examine
from harness.intake.knowledge import load_knowledge
from harness.intake.reading import read_report

LAUNCH = re.compile(
    r"vllm\s+serve\s+\S|(?:vllm\.entrypoints\.[\w.]*api_server|sglang\.launch_server)\s+[-\\]"
    r"|\bLLM\(\s*[^)\s.]|\b(?:sgl|sglang)\.Engine\(\s*[^)\s]|vllm/vllm-openai\S*\s+\\?\s*--"
)
FRAMES = re.compile(r'File "?[^"\n]*(?:vllm|sglang)/[^"\n]*\.py(?:", line |:)\d+')


def split_up(folder: Path, into: Path, numbers: str) -> Iterator[tuple[Path, str]]:
    """Give a file for each report of an engine, with its text."""
    seen = set()
    for file in sorted(folder.rglob("*")):
        if file.suffix in (".md", ".txt") and file.stem not in ("README", "issue_numbers"):
            yield file, file.read_text(errors="replace")
        data = json.loads(file.read_bytes()) if file.suffix == ".json" else []
        for issue in data if isinstance(data, list) else [data]:
            found = re.search(r"/(vllm[\w-]*|sglang)/issues/(\d+)", str(issue.get("html_url")))
            if found and found[0] not in seen and numbers in ("all", ("even", "odd")[int(found[2]) % 2]):
                seen.add(found[0])
                (path := into / f"{found[1]}-{found[2]}.json").write_text(json.dumps(issue))
                yield path, re.sub(r"(?s)<!--.*?-->", "", issue.get("body") or "")


def can_be_run(found: Findings) -> bool:
    has_version = bool(found.builds) and all(build and build.version for build in found.builds.values())
    return (
        has_version
        and bool(found.commands or found.script)
        and bool(found.symptom and found.symptom.exception)
    )


def share(label: str, flags: list[bool]) -> bool:
    return holds(f"{sum(flags)} of {len(flags)} {label} (95% wanted)", sum(flags) >= 0.95 * len(flags) > 0)


def run_sample(files: list[Path], out: Path, workers: int) -> list[bool]:
    seconds, drafts = [], []
    for file in files:
        drafts.append(harness.import_report(file, out=out / "drafts" / file.stem).path)  # It fills the cache.
        started = time.perf_counter()
        harness.import_report(file, out=out / "timed")
        seconds.append(time.perf_counter() - started)
        drafts[-1] = drafts[-1].rename(out / "drafts" / f"{file.stem}-draft")
    quick = holds(
        f"Import takes {statistics.median(seconds):.2f} s, and at most {max(seconds):.2f} s", max(seconds) < 1
    )
    results = harness.reproduce(
        *drafts,
        variant="emulated",
        confirm=False,
        workers=workers,
        results=out / "results",
        on_result=lambda result: print(
            f"{result.scenario:20}{result.verdict:14}{result.reason[:300]}", flush=True
        ),
    )
    counts = collections.Counter(result.verdict for result in results)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    # Each draft ran on its reported release, so only these two verdicts contradict the report.
    doubtful = counts["passed"] + counts["other-failure"]
    return [
        quick,
        holds(
            f"{counts['reproduced']} of {len(files)} reproduce (half wanted)",
            2 * counts["reproduced"] >= len(files),
        ),
        holds(f"{doubtful} contradict their report (none wanted)", not doubtful),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--numbers", choices=("all", "odd", "even"), default="all", help="Take only these issues."
    )
    parser.add_argument("--sample", type=int, default=30, help="Run this many. With 0, nothing is installed.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--out", type=Path, help="Keep the drafts and their results in this new folder.")
    options = parser.parse_args()
    print(describe_machine(), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        texts = dict(split_up(options.folder, Path(scratch), options.numbers))
        if not texts:
            sys.exit(f"{options.folder} has no reports. Name a folder of .md, .txt or .json files.")
        found = {
            file: examine(read_report(str(file)), load_knowledge())
            for file, text in texts.items()
            if text.strip()
        }
        launches = [
            bool(item.commands or item.script) for file, item in found.items() if LAUNCH.search(texts[file])
        ]
        symptoms = [bool(item.symptom) for file, item in found.items() if FRAMES.search(texts[file])]
        whole = [file for file in found if can_be_run(found[file])]
        print(f"{len(texts)} reports. {len(whole)} have a version, a command and a Python exception.")
        met = [share("with a launch give a command", launches), share("with frames give a symptom", symptoms)]
        # A report keeps its place in this order when others come or go.
        whole.sort(key=lambda file: hashlib.sha256(f"{options.seed} {file.stem}".encode()).digest())
        if sample := whole[: options.sample]:
            met += run_sample(sample, options.out or Path(scratch), options.workers)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
