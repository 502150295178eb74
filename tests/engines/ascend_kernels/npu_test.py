"""What the tests share. Importing it makes the NPU the default device."""

import unittest

import reference
import torch
import vllm_ascend.vllm_ascend_C  # noqa: F401
from repro_emulator.missing import EmulatorPlaceholder

torch.set_default_device("npu")
# Early releases register their operators in vLLM's namespace.
PLUGIN = torch.ops._C_ascend if hasattr(torch.ops._C_ascend, "get_masked_input_and_mask") else torch.ops._C


def has(owner, name):
    return not isinstance(getattr(owner, name, None), (type(None), EmulatorPlaceholder))


def needs(owner, name):
    return unittest.skipUnless(has(owner, name), f"this release has no {name}")


class NpuTest(reference.KernelTest):
    def setUp(self):
        torch.manual_seed(0)
