"""Quantise a checkpoint, in the layout that each format is published in."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import ml_dtypes
import numpy

from harness.environment.models.checkpoint import LAYER, TOWER, Array, Checkpoint, Config, random_for
from harness.environment.models.schemes import SKIP_KEYS, Scheme, read_scheme

Tensors = dict[str, Array]
"""By the end of their names."""

_NEVER = re.compile(
    r"(^|\.)(gate|wg)$|router|_gate$|embed|eh_proj|shared_head|conv|in_proj_[ab]+$|weights_proj|\.fc$"
)
_SPLIT_BY_INPUT = re.compile(r"(o_proj|out_proj|down_proj|w2|fc2|dense)$")
_LARGEST_FP8 = 448
_NF4 = (
    *(-1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
)
_E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
_INPUT_RANGE = 8  # Activations are normalised, and seldom go beyond this.


def quantise(checkpoint: Checkpoint, config: Config, devices: int = 1) -> None:
    """`config` is a `quantization_config`. Raises ValueError with what cannot be kept."""
    scheme = read_scheme(config)
    checkpoint.cast()
    plain, checkpoint.weights = checkpoint.weights, {}
    packed, left = {}, []
    for name, values in plain.items():
        module = name.removesuffix(".weight")
        if not _is_quantised(name, values, scheme):
            checkpoint.weights[name] = values
            left += [module] * (values.ndim == 2 and name != module and "embed" not in name)
            continue
        shares = devices if _SPLIT_BY_INPUT.search(module) else 1
        if values.ndim == 2 and values.shape[1] % (shares * (scheme.block[1] or 1)):
            raise ValueError(
                f"the {values.shape[1]} inputs of {module} do not make whole groups of {scheme.block[1]} "
                f"on {shares} device{'s' * (shares > 1)}. Choose a smaller group, or a wider model"
            )
        own = replace(scheme, static=False) if scheme.layout == "ascend" and ".experts." in name else scheme
        tensors = _LAYOUTS[scheme.layout](
            _Linear(module, values.astype(numpy.float32), values.dtype.type), own
        )
        joint = "_" if scheme.layout == "mxfp4" else "."
        checkpoint.weights |= {f"{module}{joint}{key}": tensor for key, tensor in tensors.items()}
        packed[module] = own
    if not any("lm_head" in module for module in left):  # A tied one has no weights of its own.
        left.append("lm_head")
    if not packed:
        raise ValueError(f"none of its layers can be quantised as {scheme.layout}")
    if scheme.cache_scales:
        for module in (module.removesuffix("k_proj") for module in packed if module.endswith(".k_proj")):
            checkpoint.weights |= {
                f"{module}{side}_scale": _input_scale(module + side, _LARGEST_FP8) for side in "kv"
            }
    if scheme.layout == "ascend":
        _describe_for_ascend(checkpoint, packed)
        return
    config = dict(config)
    if key := SKIP_KEYS.get(scheme.layout):
        key = "ignored_layers" if "ignored_layers" in config else key
        config[key] = [*(config.get(key) or ()), *(module for module in left if not scheme.skips(module))]
    checkpoint.config["quantization_config"] = config
    if scheme.layout == "gptq":
        checkpoint.files["quantize_config.json"] = config


def _is_quantised(name: str, values: Array, scheme: Scheme) -> bool:
    module = name.removesuffix(".weight")
    if not LAYER.match(name) or TOWER.search(name) or _NEVER.search(module) or scheme.skips(module):
        return False
    is_stack = values.ndim == 3 and re.search("experts|moe", name) is not None
    if is_stack and (scheme.layout != "mxfp4" or name != module):
        raise ValueError(f"its experts lie in one tensor, {name}, which has no layout as {scheme.layout}")
    if scheme.layout == "mxfp4":
        return is_stack
    if re.search(r"\.c_(attn|fc)$", module) and values.ndim == 2 and len(values) < values.shape[1]:
        raise ValueError("its layers are stored transposed, and cannot be quantised")
    return values.ndim == 2 and name != module and not len(values) % 32 and not values.shape[1] % 32


@dataclass(frozen=True)
class _Linear:
    name: str
    weight: Array
    """[output, input]"""
    dtype: type


def _spread(scales: Array, shape: tuple[int, ...], block: tuple[int, int]) -> Array:
    rows, columns = (size or whole for size, whole in zip(block, shape, strict=True))
    return scales.repeat(rows, axis=0).repeat(columns, axis=1)[: shape[0], : shape[1]]


def _block_maxima(values: Array, block: tuple[int, int]) -> Array:
    for axis, size in enumerate(block):
        starts = numpy.arange(0, values.shape[axis], size or values.shape[axis])
        values = numpy.maximum.reduceat(values, starts, axis=axis)
    return values


def _scales(weight: Array, block: tuple[int, int], largest: float) -> tuple[Array, Array]:
    """The least scales that fit, and the powers of two above them."""
    least = numpy.maximum(_block_maxima(numpy.abs(weight), block) / largest, 2.0**-14)
    return least, numpy.exp2(numpy.ceil(numpy.log2(least)))


def _integers(linear: _Linear, scheme: Scheme) -> tuple[Array, Array, Array]:
    """Signed values, zero points and scales: a weight is (value - zero point) * scale."""
    weight, block, top = linear.weight, scheme.block, 2 ** (scheme.bits - 1) - 1
    least, even = _scales(weight, block, top)
    is_inexact = _block_maxima(weight % _spread(even, weight.shape, block), block) > 0
    scales: Array = numpy.where(is_inexact, least, even).astype(linear.dtype)
    values = numpy.rint(weight / _spread(scales.astype(numpy.float32), weight.shape, block)).clip(-top, top)
    zeros = numpy.zeros(scales.shape)
    if not scheme.symmetric:  # Any that leaves the values in range.
        lowest, highest = _block_maxima(-values, block) - top - 1, top - _block_maxima(values, block)
        zeros = numpy.clip(random_for(linear.name, "zeros").randint(-2, 2, scales.shape), lowest, highest)
    return (
        (values + _spread(zeros, weight.shape, block)).astype(numpy.int16),
        zeros.astype(numpy.int16),
        scales,
    )


def _floats(linear: _Linear, scheme: Scheme) -> tuple[Array, Array]:
    """The scales are up to four times what they need be, so that neighbours differ."""
    _, scales = _scales(linear.weight, scheme.block, _LARGEST_FP8)
    scales = (scales * 2.0 ** random_for(linear.name, "scales").randint(3, size=scales.shape)).astype(
        numpy.float32
    )
    values = linear.weight / _spread(scales, linear.weight.shape, scheme.block)
    return values.astype(ml_dtypes.float8_e4m3fn), scales


def _input_scale(name: str, largest: int) -> Array:
    """Projections that an engine fuses have one input, and so one scale."""
    factor = 1 + random_for(re.sub(r"(q|k|v|gate|up)_proj$", "", name)).randint(4) / 4
    return numpy.array([factor * _INPUT_RANGE / largest], numpy.float32)


def _bit_stream(values: Array, bits: int) -> Array:
    """Each row's unsigned values, lowest bit first, as 32-bit words."""
    each = numpy.unpackbits(values.astype(numpy.uint8)[..., None], axis=-1, count=bits, bitorder="little")
    stream = each.reshape(len(values), -1)
    stream = numpy.pad(stream, ((0, 0), (0, -stream.shape[1] % 32)))
    return numpy.ascontiguousarray(numpy.packbits(stream, axis=-1, bitorder="little")).view("<i4")


def _group_order(linear: _Linear, scheme: Scheme, groups: int) -> tuple[Array, Array]:
    """Which stored group each group of columns is, and so each column."""
    order = random_for(linear.name, "order").permutation(groups) if scheme.reordered else numpy.arange(groups)
    return numpy.argsort(order), order.repeat(linear.weight.shape[1] // groups).astype(numpy.int32)


def _awq(linear: _Linear, scheme: Scheme) -> Tensors:
    def pack(signed: Array) -> Array:
        unsigned, count = signed.T + 2 ** (scheme.bits - 1), 32 // scheme.bits
        if count * scheme.bits == 32:  # A word has its even columns first.
            unsigned = (
                unsigned.reshape(len(unsigned), -1, count // 2, 2).swapaxes(2, 3).reshape(unsigned.shape)
            )
        return _bit_stream(unsigned, scheme.bits)

    values, zeros, scales = _integers(linear, scheme)
    return {"qweight": pack(values), "qzeros": pack(zeros), "scales": scales.T}


def _gptq(linear: _Linear, scheme: Scheme) -> Tensors:
    values, zeros, scales = _integers(linear, scheme)
    stored, groups = _group_order(linear, scheme, scales.shape[1])
    middle = 2 ** (scheme.bits - 1)
    return {
        "qweight": _bit_stream(values + middle, scheme.bits).T,
        "qzeros": _bit_stream(zeros.T[stored] + middle - 1, scheme.bits),  # The format stores one less.
        "scales": scales.T[stored],
        "g_idx": groups,
    }


def _fp8(linear: _Linear, scheme: Scheme) -> Tensors:
    values, scales = _floats(linear, scheme)
    own = {"weight_scale_inv": scales} if any(scheme.block) else {"weight_scale": scales.reshape(())}
    inputs = {"input_scale": _input_scale(linear.name, _LARGEST_FP8).reshape(())} if scheme.static else {}
    return {"weight": values, **own, **inputs}


def _compressed(linear: _Linear, scheme: Scheme) -> Tensors:
    if scheme.is_float:
        values, scales = _floats(linear, scheme)
        tensors = {"weight": values}
    else:
        values, zeros, scales = _integers(linear, scheme)
        middle = 2 ** (scheme.bits - 1)
        tensors = {"weight": values.astype(numpy.int8)}
        if scheme.packed:
            tensors = {"weight_packed": _bit_stream(values + middle, scheme.bits)}
            tensors["weight_shape"] = numpy.array(values.shape, numpy.int64)
        if scheme.reordered:
            stored, tensors["weight_g_idx"] = _group_order(linear, scheme, scales.shape[1])
            zeros, scales = zeros[:, stored], scales[:, stored]
        if not scheme.symmetric:
            packed = _bit_stream(zeros.T + middle, scheme.bits).T
            tensors["weight_zero_point"] = packed if scheme.packed else zeros.astype(numpy.int8)
    tensors["weight_scale"] = (scales if any(scheme.block) else scales.reshape(1)).astype(linear.dtype)
    if scheme.static:
        tensors["input_scale"] = _input_scale(linear.name, _LARGEST_FP8 if scheme.is_float else 127).astype(
            linear.dtype
        )
    return tensors


def _nearest(values: Array, levels: Array) -> Array:
    return numpy.searchsorted((levels[1:] + levels[:-1]) / 2, values).astype(numpy.uint8)


def _bitsandbytes(linear: _Linear, scheme: Scheme) -> Tensors:
    if scheme.bits == 8:
        values, _, scales = _integers(linear, scheme)
        largest = scales.astype(numpy.float32).flatten() * 127
        return {
            "weight": values.astype(numpy.int8),
            "SCB": largest,
            "weight_format": numpy.array(0, numpy.uint8),
        }
    blocks, levels = linear.weight.reshape(-1, 64), numpy.array(_NF4, numpy.float32)
    largest = numpy.maximum(numpy.abs(blocks).max(axis=1), 2.0**-14)
    codes = _nearest(blocks / largest[:, None], levels).flatten()
    state: Config = {"quant_type": "nf4", "blocksize": 64, "dtype": numpy.dtype(linear.dtype).name}
    state["shape"] = linear.weight.shape
    tensors = {
        "weight": (codes[::2] << 4 | codes[1::2])[:, None],
        "weight.absmax": largest,
        "weight.quant_map": levels,
    }
    if scheme.nested:  # The scales are quantised in turn. The file has their table too.
        offset, table = largest.mean(), numpy.linspace(-1, 1, 256, dtype=numpy.float32)
        outer = numpy.maximum(_block_maxima(numpy.abs(largest - offset)[None], (1, 256))[0], 2.0**-24)
        tensors["weight.absmax"] = _nearest((largest - offset) / outer.repeat(256)[: len(largest)], table)
        tensors |= {"weight.nested_absmax": outer, "weight.nested_quant_map": table}
        state |= {"nested_blocksize": 256, "nested_dtype": "float32", "nested_offset": float(offset)}
    return tensors | {
        "weight.quant_state.bitsandbytes__nf4": numpy.frombuffer(json.dumps(state).encode(), "u1")
    }


def _ascend(linear: _Linear, scheme: Scheme) -> Tensors:
    values, zeros, scales = _integers(linear, scheme)
    tensors = {
        "weight": values.astype(numpy.int8),
        "weight_scale": scales,
        "weight_offset": zeros.astype(linear.dtype),
    }
    if not scheme.static:
        return tensors
    scale: Array = _input_scale(linear.name, 127).astype(linear.dtype)
    offset = 3  # Any will do. It is not 0, so that leaving it out shows.
    product = scales.astype(numpy.float32).flatten() * scale.astype(numpy.float32)
    return tensors | {
        "input_scale": scale,
        "input_offset": numpy.array([offset], linear.dtype),
        "quant_bias": (-offset * values.sum(axis=1)).astype(numpy.int32),
        # For float16, the kernel wants the bits of each scale within 64.
        "deq_scale": product.view(numpy.int32).astype(numpy.int64)
        if linear.dtype is numpy.float16
        else product,
    }


def _describe_for_ascend(checkpoint: Checkpoint, packed: dict[str, Scheme]) -> None:
    """ModelSlim lists each tensor's kind in a file of its own, and leaves the config alone."""
    kinds = {module: "W8A8" if scheme.static else "W8A8_DYNAMIC" for module, scheme in packed.items()}
    listed = {name: kinds.get(name.rpartition(".")[0], "FLOAT") for name in checkpoint.weights}
    for module in (module for module, scheme in packed.items() if scheme.static):
        if (bias := checkpoint.weights.get(f"{module}.bias")) is not None:  # The kernel adds no other.
            scale, step = (
                checkpoint.weights[f"{module}.{key}"].astype("f4") for key in ("weight_scale", "input_scale")
            )
            checkpoint.weights[f"{module}.quant_bias"] += numpy.rint(
                bias.astype("f4") / scale[:, 0] / step
            ).astype("i4")
    checkpoint.config.pop("quantization_config", None)
    checkpoint.files["quant_model_description.json"] = {"model_quant_type": min(kinds.values()), **listed}


def _mxfp4(linear: _Linear, scheme: Scheme) -> Tensors:
    """For experts that lie in one tensor, [expert, input, output]."""
    experts, inputs, outputs = linear.weight.shape
    blocks = linear.weight.swapaxes(1, 2).reshape(-1, 32)
    _, scales = _scales(blocks, (1, 0), _E2M1[-1])
    codes = _nearest(numpy.abs(blocks) / scales, numpy.array(_E2M1)) | (blocks < 0).astype(numpy.uint8) << 3
    return {
        "blocks": (codes[:, ::2] | codes[:, 1::2] << 4).reshape(experts, outputs, inputs // 32, 16),
        "scales": (numpy.log2(scales) + 127).astype(numpy.uint8).reshape(experts, outputs, inputs // 32),
    }


_LAYOUTS: dict[str, Callable[[_Linear, Scheme], Tensors]] = {
    "awq": _awq,
    "gptq": _gptq,
    "fp8": _fp8,
    "compressed-tensors": _compressed,
    "bitsandbytes": _bitsandbytes,
    "ascend": _ascend,
    "mxfp4": _mxfp4,
}
