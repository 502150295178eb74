"""Marlin, given weights, scales and zero points as the engine's own Python code prepares them."""

import reference
import torch
from repro_emulator.extensions.sglang_jit import load_jit
from sgl_kernel.scalar_type import scalar_types as sglang_types
from vllm.model_executor.layers.quantization.utils import marlin_utils, quant_utils
from vllm.scalar_type import scalar_types

ops, moe_ops = reference.Operators("_C"), reference.Operators("_moe_C")
K, N = 256, 128


def call(operators, name, **given):
    """Releases differ in which arguments they have, and in their names."""
    getattr(operators, name)
    operator = reference.find(operators.namespace, name)
    neutral = {"Tensor": torch.empty(0, dtype=torch.int32), "int": 0, "bool": False}
    given["b_q_type"] = given["b_q_type_id"] = given.get("b_type_id")
    arguments = operator.default._schema.arguments
    return operator(
        *(given.get(item.name.removesuffix("_or_none"), neutral.get(str(item.type))) for item in arguments)
    )


def quantised(bits, group, has_zeros):
    values, scales = torch.randint(2**bits, (K, N)), (torch.rand(K // group, N) / 2**bits / 8).half()
    zeros = torch.randint(2**bits, scales.shape) if has_zeros else torch.full(scales.shape, 2 ** (bits - 1))
    weight = (values - zeros.repeat_interleave(group, 0)) * scales.repeat_interleave(group, 0).double()
    pack, repack = (quant_utils.awq_pack, "awq") if has_zeros else (quant_utils.gptq_pack, "gptq")
    sizes = {"size_k": K, "size_n": N}
    packed = pack(values, bits, K, N).cuda()
    kind = scalar_types.uint4 if has_zeros else {4: scalar_types.uint4b8, 8: scalar_types.uint8b128}[bits]
    return weight, {
        "b_q_weight": call(ops, f"{repack}_marlin_repack", b_q_weight=packed, num_bits=bits, **sizes),
        "b_scales": marlin_utils.marlin_permute_scales(scales, K, N, group),
        **(
            {"b_zeros": marlin_utils.marlin_zero_points(zeros, K // group, N, bits).cuda()}
            if has_zeros
            else {}
        ),
        "has_zp": has_zeros,
        "b_type_id": kind.id,
        **sizes,
    }


class Marlin(reference.KernelTest):
    def test_dense(self):
        name = "gptq_marlin_gemm" if reference.find("_C", "gptq_marlin_gemm") else "marlin_gemm"
        for settings in ((4, 128, False), (8, K, False), (4, 64, True)):
            with self.subTest(settings=settings):
                a, (weight, given) = torch.randn(3, K).half(), quantised(*settings)
                self.assert_close(call(ops, name, a=a, size_m=3, **given), a.double() @ weight)

    def test_fp8_with_plain_scales(self):
        a, scales = torch.randn(3, K).half(), (torch.rand(1, N) / 64).half()
        codes, sizes = torch.randn(K, N).to(torch.float8_e4m3fn), {"size_k": K, "size_n": N, "num_bits": 8}
        packed = quant_utils.gptq_pack(codes.view(torch.uint8).int(), 8, K, N).cuda()
        weight = call(ops, "gptq_marlin_repack", b_q_weight=packed, **sizes)
        given = {"b_q_weight": weight, "b_scales": marlin_utils.marlin_permute_scales(scales, K, N, -1)}
        out = call(ops, "fp8_marlin_gemm", a=a, size_m=3, **given, **sizes)
        self.assert_close(out, a.double() @ (codes.double() * scales.double()))

    def test_as_sglang_compiles_it(self):
        values, scales = torch.randint(16, (K, N)), (torch.rand(2, N) / 128).half()
        a, none, out = torch.randn(3, K).half(), torch.empty(0), torch.zeros(3, N).half()
        by_awq, by_gptq = torch.zeros(2, K // 16, N * 2, dtype=torch.int32)
        awq, gptq = (pack(values, 4, K, N).cuda() for pack in (quant_utils.awq_pack, quant_utils.gptq_pack))
        load_jit("awq_marlin_repack").awq_marlin_repack(by_awq, awq, K, N, 4)
        load_jit("gptq_marlin_repack").gptq_marlin_repack(gptq, none, by_gptq, K, N, 4)
        given = marlin_utils.marlin_permute_scales(scales, K, N, 128), *[none] * 4, out, *[none] * 3
        for weight in (by_awq, by_gptq):
            kind = sglang_types.uint4b8.id
            load_jit("gptq_marlin").gptq_marlin_gemm(a, weight, *given, kind, True, False, True, False)
            self.assert_close(out, a.double() @ ((values - 8) * scales.repeat_interleave(128, 0).double()))

    def test_experts(self):
        a, (first, given), (second, other) = (
            torch.randn(2, K).half(),
            *(quantised(4, 128, False) for _ in "ab"),
        )
        given |= {key: torch.stack([given[key], other[key]]) for key in ("b_q_weight", "b_scales")}
        routing = {
            "sorted_token_ids": torch.tensor([1, 2, 0, 2], dtype=torch.int32),
            "expert_ids": torch.tensor([0, 1], dtype=torch.int32),
            "num_tokens_past_padded": torch.tensor([4], dtype=torch.int32),
            "topk_weights": torch.tensor([[0.5], [2.0]]),
        }
        sizes = {"moe_block_size": 2, "top_k": 1, "size_m": 2, "mul_topk_weights": True}
        out = call(moe_ops, "moe_wna16_marlin_gemm", a=a, **given, **routing, **sizes)
        self.assert_close(out, torch.stack([a[0].double() @ second / 2, a[1].double() @ first * 2]))
