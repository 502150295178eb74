"""Runs the tests beside this file under the emulator, and notes any kernel that none of them called."""

import json
import os
import sys
import unittest
from pathlib import Path

import reference
from repro_emulator.extensions import sglang_jit, vllm
from repro_emulator.extensions.kernels import sgl

# vLLM calls these only on some releases, or only beside another kernel. Where a release has both, its
# marlin_gemm is an older kernel, which has no stand-in.
NOT_CALLED_ALONE = ("get_scheduler_metadata", "fwd_kvcache")


def untested_kernels(journal: Path) -> list[str]:
    """Of those that this release has."""
    called = {json.loads(line).get("stand_in") for line in journal.read_text().splitlines()}
    names = {f"sgl_kernel.{name}" for name in sgl.__all__} | {
        f"torch.ops.{namespace}.{name}"
        for namespace, kernels in (*vllm.KERNELS.items(), *vllm.HOST_CODE.items())
        for name in kernels
        if reference.find(namespace, name) and name not in NOT_CALLED_ALONE
    }
    names |= {
        f"SGLang's compiled {module}.{name}" for module, own in sglang_jit.MODULES.items() for name in own
    }
    return sorted(names - called - {"torch.ops._C.marlin_gemm" * ("torch.ops._C.gptq_marlin_gemm" in called)})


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
