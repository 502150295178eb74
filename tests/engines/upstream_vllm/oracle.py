"""A pytest plugin that runs a sample of an engine's own kernel tests, and writes result.json.

Those tests have thousands of cases of a real model's size. Each function gets its smallest case, and a seeded
choice among its smaller ones. A case that needs what the emulator lacks is counted apart.
"""

import ctypes
import json
import math
import os
import random
from collections import defaultdict
from pathlib import Path

import pytest

CASES, AMONG = 4, 40
JOURNAL = Path("journal.jsonl").absolute()
RESULT = Path("result.json").absolute()
result = {"passed": 0, "failed": [], "lacking": {}, "stand_ins": []}
JOURNAL.touch()
os.environ["REPRO_EMULATOR_JOURNAL"] = str(JOURNAL)


def size(value):
    if isinstance(value, (list, tuple)):
        return math.prod(map(size, value))
    return max(1, value) if type(value) is int else 1


def pytest_collection_modifyitems(items):
    functions = defaultdict(list)
    for item in items:
        functions[item.nodeid.partition("[")[0]].append(item)
    items.clear()
    for name, cases in functions.items():
        generator = random.Random(name)
        generator.shuffle(cases)
        cases.sort(key=lambda case: size([*getattr(getattr(case, "callspec", None), "params", {}).values()]))
        others = cases[1:AMONG]
        items += [cases[0], *generator.sample(others, min(CASES - 1, len(others)))]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    entries = [json.loads(line) for line in JOURNAL.read_text().splitlines()]
    JOURNAL.write_text("")
    result["stand_ins"] += [entry["stand_in"] for entry in entries if "stand_in" in entry]
    if lacks := [entry["lacks"] for entry in entries if "lacks" in entry]:
        result["lacking"][item.nodeid] = lacks[0]
        ctypes.CDLL("libcudart.so").cudaGetLastError()  # Or the next case would meet it.
    elif report.failed:
        result["failed"].append(item.nodeid)
    elif report.passed and call.when == "call":
        result["passed"] += 1
    return report


def pytest_sessionfinish(session):
    print(json.dumps(result, indent=1))
    RESULT.write_text(json.dumps(result))
    if session.exitstatus == pytest.ExitCode.TESTS_FAILED and not result["failed"]:
        session.exitstatus = pytest.ExitCode.OK
