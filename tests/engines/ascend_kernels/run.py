"""Runs the tests beside this file under the emulator, and notes any kernel that none of them called."""

import json
import os
import sys
import unittest
from pathlib import Path

import torch
from npu_test import PLUGIN, has
from repro_emulator.extensions import ascend

TABLES = {torch.ops.npu: ascend.TORCH_NPU, torch.ops.atb: ascend.ATB, PLUGIN: ascend.PLUGIN}

if __name__ == "__main__":  # The tests of HCCL spawn processes, which import this file.
    outcome = unittest.main(module=None, argv=["run", "discover", "--verbose"], exit=False).result
    entries = map(json.loads, Path(os.environ["REPRO_EMULATOR_JOURNAL"]).read_text().splitlines())
    listed = {
        f"{owner.__name__}.{name}" for owner, names in TABLES.items() for name in names if has(owner, name)
    }
    failed = [test.id() for test, _ in outcome.failures + outcome.errors]
    untested = sorted(listed - {entry.get("stand_in") for entry in entries})
    passed = outcome.testsRun - len(failed) - len(outcome.skipped)
    result = {"passed": passed, "failed": failed, "untested_kernels": untested}
    Path(sys.argv[1]).write_text(json.dumps(result))
    print(result)
    sys.exit(bool(failed or untested))
