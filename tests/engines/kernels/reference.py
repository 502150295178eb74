"""The formulas, number by number in plain Python, and what the tests share."""

import math
import os
import sys
import unittest
from contextlib import contextmanager, suppress
from importlib import import_module
from unittest import mock

import torch
from repro_emulator import journal

# Up to 0.4.3 the operators are attributes of these modules.
PYBIND = {"_C": ("_C", "ops"), "_C_cache_ops": ("_C", "cache_ops"), "_moe_C": ("_moe_C", None)}
for extension in (
    "_custom_ops",
    "_C",
    "_moe_C",
    "_moe_C_stable_libtorch",
    "vllm_flash_attn",
    "_flashmla_C",
    "third_party.deep_gemm",
):
    with suppress(ImportError):
        import_module(f"vllm.{extension}")


def find(namespace, name):
    """The release's operator, or None."""
    module, attribute = PYBIND.get(namespace, ("", None))
    owner = sys.modules.get(f"vllm.{module}")
    owner = getattr(owner, attribute, None) if attribute else owner
    return getattr(getattr(torch.ops, namespace), name, None) or getattr(owner, name, None)


class Operators:
    """Calls a release's operators. Trailing arguments that are left out get a value that does nothing."""

    def __init__(self, namespace):
        self.namespace = namespace

    def __getattr__(self, name):
        if (operator := find(self.namespace, name)) is None:
            raise unittest.SkipTest(f"this release has no {name}")

        def call(*args, **named):
            if not hasattr(operator, "default"):
                return operator(*args, **named)
            neutral = {"Tensor": torch.ones(()), "float": 1.0, "int": 0, "bool": False}
            rest = [
                item
                for item in operator.default._schema.arguments[len(args) :]
                if not item.has_default_value()
            ]
            return operator(*args, **{item.name: neutral.get(str(item.type)) for item in rest} | named)

        return call


class KernelTest(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        torch.set_default_device("cuda")

    def assert_close(self, actual, expected):
        tolerance = 1e-5 if actual.dtype == torch.float32 else 4e-3
        expected = torch.as_tensor(expected, dtype=torch.float64, device=actual.device)
        torch.testing.assert_close(actual.double(), expected, atol=tolerance, rtol=tolerance)

    @contextmanager
    def assert_lacks(self, pattern):
        """Expect a lack, and keep it out of the journal, where it would make this cell an error."""
        with (
            mock.patch.dict(os.environ, REPRO_EMULATOR_JOURNAL=""),
            mock.patch.object(journal, "_declared", set()),
            self.assertRaisesRegex(journal.EmulatorLacks, pattern),
        ):
            yield


def silu(x):
    return x / (1 + math.exp(-x))


def gelu(x):
    return x * (1 + math.erf(x / math.sqrt(2))) / 2


def gelu_tanh(x):
    return x * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def gated(activation, rows):
    half = rows.shape[1] // 2
    return [[activation(row[i]) * row[half + i] for i in range(half)] for row in rows.tolist()]


def rms_norm(rows, weight, epsilon):
    result = []
    for row in rows.tolist():
        root = math.sqrt(sum(x * x for x in row) / len(row) + epsilon)
        result.append([x / root * w for x, w in zip(row, weight.tolist(), strict=True)])
    return result


def rotate(rows, positions, head_size, frequencies, neox):
    result = rows.tolist()
    for row, position in zip(result, positions.tolist(), strict=True):
        for head in range(0, len(row), head_size):
            for pair, frequency in enumerate(frequencies):
                i, j = (pair, pair + len(frequencies)) if neox else (2 * pair, 2 * pair + 1)
                x, y, angle = row[head + i], row[head + j], position * frequency
                row[head + i] = x * math.cos(angle) - y * math.sin(angle)
                row[head + j] = x * math.sin(angle) + y * math.cos(angle)
    return result


def softmax(scores):
    total = sum(math.exp(score) for score in scores)
    return [math.exp(score) / total for score in scores]


def attention(query, key, value, scale, causal=True, back=None, softcap=None, slopes=None):
    """The output and log-sum-exp of one sequence, both by token and head. The queries are its last tokens."""
    group = query.shape[1] // key.shape[1]
    outputs, log_sums = [], []
    for position, heads in enumerate(query.tolist(), start=len(key) - len(query)):
        seen = range(0 if back is None else max(0, position - back), position + 1 if causal else len(key))
        outputs.append([])
        log_sums.append([])
        for head, q in enumerate(heads):
            scores = []
            for token in seen:
                score = scale * sum(a * b for a, b in zip(q, key[token, head // group].tolist(), strict=True))
                if softcap:
                    score = softcap * math.tanh(score / softcap)
                scores.append(score - (slopes[head] * abs(position - token) if slopes else 0))
            columns = zip(*(value[token, head // group].tolist() for token in seen), strict=True)
            outputs[-1].append(
                [sum(w * v for w, v in zip(softmax(scores), column, strict=True)) for column in columns]
            )
            log_sums[-1].append(math.log(sum(map(math.exp, scores))))
    return outputs, log_sums
