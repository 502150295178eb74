"""Runs the tests beside this file under the emulator, and notes any operator that none of them called."""

import json
import os
import sys
import unittest
from pathlib import Path

import vllm_ascend.vllm_ascend_C  # noqa: F401
from repro_emulator.ascend import operators

TABLES = {
    "torch_npu": operators.TORCH_NPU,
    "torch_npu.atb": operators.ATB,
    "torch.ops._C_ascend": operators.PLUGIN,
    "torch.ops._C": operators.EARLY_PLUGIN,
}

outcome = unittest.main(module=None, argv=["run", "discover", "--verbose"], exit=False).result
entries = map(json.loads, Path(os.environ["REPRO_EMULATOR_JOURNAL"]).read_text().splitlines())
listed = {f"{owner}.{name}" for owner, names in TABLES.items() for name in names}
failed = [test.id() for test, _ in outcome.failures + outcome.errors]
untested = sorted(listed - {entry.get("stand_in") for entry in entries})
result = {"passed": outcome.testsRun - len(failed), "failed": failed, "untested_kernels": untested}
Path(sys.argv[1]).write_text(json.dumps(result))
print(result)
sys.exit(bool(failed or untested))
