"""Runs the tests beside this file under the emulator, and notes any kernel that none of them called."""

import json
import os
import sys
import unittest
from pathlib import Path

from repro_emulator.cuda.vllm_kernels import CACHE, CORE, MOE
from repro_emulator.kernels import sgl


def untested_kernels(journal: Path) -> list[str]:
    called = {json.loads(line).get("stand_in") for line in journal.read_text().splitlines()}
    tables = {"torch.ops._C": CORE, "torch.ops._C_cache_ops": CACHE, "torch.ops._moe_C": MOE}
    tables["sgl_kernel"] = sgl.__all__
    return sorted({f"{owner}.{name}" for owner, names in tables.items() for name in names} - called)


def main() -> int:
    suite = unittest.defaultTestLoader.discover(str(Path(__file__).parent))
    outcome = unittest.TextTestRunner(verbosity=2).run(suite)
    failed = [test.id() for test, _ in outcome.failures + outcome.errors]
    result = {
        "passed": outcome.testsRun - len(outcome.skipped) - len(failed),
        "failed": failed,
        "untested_kernels": untested_kernels(Path(os.environ["REPRO_EMULATOR_JOURNAL"])),
    }
    Path(sys.argv[1]).write_text(json.dumps(result))
    print(result)
    return 0 if result["passed"] > 0 and not failed and not result["untested_kernels"] else 1


if __name__ == "__main__":
    sys.exit(main())
