"""Activations in fp8 and int8."""

import reference
import torch

ops = reference.Operators("_C")
FP8 = torch.float8_e4m3fn


class Quantising(reference.KernelTest):
    def setUp(self):
        super().setUp()
        self.x = torch.tensor([[896.0, -4, 2, 0], [7, 3.5, -1, 14]])

    def check(self, name, dtype, scale, *more, codes, scales=None):
        getattr(ops, name)(out := torch.zeros(2, 4).to(dtype), self.x, scale, *more)
        self.assertEqual(out.float().tolist(), codes)
        if scales:
            self.assert_close(scale.flatten(), scales)

    def test_a_given_scale_saturates(self):
        half = torch.tensor(0.5)
        self.check("static_scaled_fp8_quant", FP8, half, codes=[[448, -8, 4, 0], [14, 7, -2, 28]])
        self.check(
            "static_scaled_int8_quant", torch.int8, half, None, codes=[[127, -8, 4, 0], [14, 7, -2, 28]]
        )

    def test_a_scale_for_the_tensor(self):
        codes = [[448, -2, 1, 0], [3.5, 1.75, -0.5, 7]]
        self.check("dynamic_scaled_fp8_quant", FP8, torch.zeros(1), codes=codes, scales=[2])

    def test_a_scale_for_each_token(self):
        codes, scale = [[448, -2, 1, 0], [224, 112, -32, 448]], torch.zeros(2, 1)
        self.check("dynamic_per_token_scaled_fp8_quant", FP8, scale, None, codes=codes, scales=[2, 1 / 32])
        self.x = torch.tensor([[254.0, -4, 2.2, 0], [0, 0, 0, 0]])
        codes = [[127, -2, 1, 0], [0, 0, 0, 0]]
        self.check("dynamic_scaled_int8_quant", torch.int8, scale, None, codes=codes, scales=[2, 0])

    def test_a_scale_for_each_group(self):
        out, scales = torch.zeros(2, 4).to(FP8), torch.zeros(2, 2).T
        ops.per_token_group_fp8_quant(self.x, out, scales, 2, 1e-10, -448.0, 448.0)
        self.assert_close(scales * 448, [[896, 2], [7, 14]])
        self.assertEqual(out.float().tolist(), [[448, -2, 448, 0], [448, 224, -32, 448]])


class Products(reference.KernelTest):
    def test_scales_by_row_and_column_and_by_block(self):
        a, b = torch.randint(-8, 8, (2, 256)).to(FP8), torch.randint(-8, 8, (256, 256)).to(FP8)
        rows, columns, bias, out = (
            torch.rand(2, 1) / 8,
            torch.rand(1, 256) / 8,
            torch.randn(256),
            torch.zeros(2, 256),
        )
        ops.cutlass_scaled_mm(out, a, b, rows, columns, bias)
        self.assert_close(out, a.double() @ b.double() * rows * columns + bias)
        groups, blocks = torch.rand(2, 2) / 8, torch.rand(2, 2) / 8
        ops.cutlass_scaled_mm(out, a, b, groups, blocks, None)
        scaled = a.double() * groups.kron(torch.ones(1, 128)), b.double() * blocks.kron(torch.ones(128, 128))
        self.assert_close(out, scaled[0] @ scaled[1])

    def test_deep_gemm_has_the_second_matrix_transposed(self):
        a, b, out = torch.ones(1, 256).to(FP8), torch.ones(256, 256).to(FP8), torch.zeros(1, 256)
        groups, blocks = torch.tensor([[1.0, 10]]), torch.tensor([[1.0, 2], [3, 4]])
        reference.Operators("deep_gemm").fp8_fp4_gemm_nt(a, groups, b, blocks, out)
        self.assertEqual((out[0, [0, 128]] / 128).tolist(), [21, 43])
