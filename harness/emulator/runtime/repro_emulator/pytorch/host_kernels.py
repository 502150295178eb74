"""The CPU's kernel for an aten operator, and ours where the CPU has none or computes unlike a device."""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import journal, profile
from . import device as core

_HALVES = (torch.float16, torch.bfloat16)
# What the CPU's kernel cannot do, a device's may.
_HOST_ONLY = re.compile(
    r"not implemented for '|'CPU' backend|on CPU|ZeroDivisionError|LAPACK|MKL|(?i:mkldnn|onednn)"
)
# Devices add up 16-bit products in 32 bits. On the host they are very slow.
_PRODUCTS = frozenset(
    {"mm", "addmm", "bmm", "baddbmm", "addbmm", "addmv", "dot", "convolution", "_convolution"}
)
# A device moves and compares fp8, but does no arithmetic in it.
_TAKES_FP8 = re.compile(
    r"_?(index|cat|gather|scatter|where|fill|masked_|flip|roll|eq|ne|isnan|local_scalar_dense|nonzero|equal)"
)
_SDPA = "aten::_scaled_dot_product_{}_attention"
# These return numbers that they do not read from the device.
WITH_NUMBERS = frozenset(_SDPA.format(kind) for kind in ("flash", "cudnn"))


def is_about_the_host(error: Exception) -> bool:
    return isinstance(error, TypeError) or bool(_HOST_ONLY.search(str(error)))


def find(operator: Any) -> Callable[..., Any]:
    name, base = operator.name(), operator.__name__.partition(".")[0]
    if name in (*WITH_NUMBERS, _SDPA.format("efficient")):
        return functools.partial(_attention, operator)
    if base == "_scaled_mm":
        return functools.partial(_by_name, _scaled_mm, operator)
    if base in ("_softmax", "_log_softmax"):
        return functools.partial(_softmax, operator)
    if name == "aten::cudnn_batch_norm":
        return _batch_norm
    if name == "aten::cudnn_grid_sampler":
        return _sample_grid
    if name == "aten::native_layer_norm" and core.active.type == "cuda":
        return functools.partial(_of_one_type, operator)
    if base == "histc":
        return functools.partial(_histogram, operator)
    if base in _PRODUCTS:
        return functools.partial(_product, operator)
    call = getattr(operator, "_op", operator)

    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            return call(*args, **kwargs)
        except RuntimeError as error:
            kind = re.search(r"not implemented for '(Half|BFloat16|Float8)", str(error))
            if kind is None or (kind[1] == "Float8" and not _TAKES_FP8.match(base)):
                raise
        return _in_single_precision(operator, args, kwargs)

    return run


def draw(
    function: Callable[..., Any], place: torch.device, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Run a random operator. Its numbers follow from the generator's seed and offset, as a device's do."""
    given = [value for value in (*args, *kwargs.values()) if isinstance(value, torch._C.Generator)]
    if given and given[0].device.type != place.type == "cuda":
        found = given[0].device.type
        raise journal.genuine(
            RuntimeError(f"Expected a 'cuda' device type for generator but found '{found}'")
        )
    source = given[0] if given else core.active.default_generator(place.index or 0)
    if isinstance(source, torch._C.Generator) and source.device.type == "cpu":
        host = source
    else:
        state = f"{source.initial_seed()} {source.get_offset()}".encode()
        source.set_offset(source.get_offset() + 4)
        host = torch._C.Generator().manual_seed(int.from_bytes(hashlib.sha256(state).digest()[:7], "big"))
    args = [None if isinstance(value, torch._C.Generator) else value for value in args]
    kwargs = {key: None if key == "generator" else value for key, value in kwargs.items()}
    # Not every operator takes a generator, so the host's own is borrowed.
    saved = torch.default_generator.get_state()
    torch.default_generator.set_state(host.get_state())
    try:
        return function(*args, **kwargs)
    finally:
        drawn = torch.default_generator.get_state()
        torch.default_generator.set_state(saved)
        host.set_state(drawn)


def _is_narrow(tensor: Tensor) -> bool:
    return bool(tensor.is_floating_point() and tensor.element_size() < 4)


def _in_single_precision(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    given = core.tensors_in([*args, *kwargs.values()])
    narrow = next(filter(_is_narrow, given)).dtype
    wide = {id(tensor): tensor.float() for tensor in given if _is_narrow(tensor)}

    def widen(value: Any) -> Any:
        return core.map_tensors(lambda tensor: wide.get(id(tensor), tensor), value)

    results = operator(*widen(args), **{key: widen(value) for key, value in kwargs.items()})
    if operator._schema.name.endswith("_") and id(args[0]) in wide:
        return args[0].copy_(wide[id(args[0])])
    return core.map_tensors(
        lambda result: result.to(narrow) if result.dtype == torch.float32 else result, results
    )


def _softmax(operator: Any, input: Tensor, dim: int, half_to_float: bool, **kwargs: Any) -> Any:
    """Only a device takes 16 bits and gives 32, and old releases of PyTorch take no 16 bits on the host."""
    if input.dtype not in _HALVES:
        return operator(input, dim, half_to_float, **kwargs)
    result = operator.overloadpacket(input.float(), dim, False)
    if (out := kwargs.get("out")) is not None:
        return out.resize_(result.shape).copy_(result)
    return result if half_to_float else result.to(input.dtype)


def _product(operator: Any, *args: Any, **kwargs: Any) -> Any:
    tensors = core.tensors_in(args)
    kinds = {tensor.dtype for tensor in tensors}
    if operator._overloadname.startswith("dtype"):  # The result's type is given, which only a device allows.
        out = kwargs.pop("out", None)
        result = operator.overloadpacket(*(tensor.float() for tensor in tensors), **kwargs).to(args[-1])
        return result if out is None else out.resize_(result.shape).copy_(result)
    if len(kinds) == 1 and tensors[0].dtype in _HALVES:
        if "out" in kwargs and kwargs["out"].dtype != tensors[0].dtype:
            raise RuntimeError(
                f"Expected out tensor to have dtype {tensors[0].dtype}, but got {kwargs['out'].dtype}"
            )
        return _in_single_precision(operator, args, kwargs)
    if core.active.type == "cuda" and kinds in ({torch.int64}, {torch.int32}):
        kind = "Long" if torch.int64 in kinds else "Int"
        raise journal.genuine(RuntimeError(f"\"addmm_cuda\" not implemented for '{kind}'"))
    return operator(*args, **kwargs)


def _batch_norm(*args: Any) -> tuple[Tensor, ...]:
    """cuDNN's last result is its scratch space."""
    return (*torch.native_batch_norm(*args), torch.empty(0, dtype=torch.uint8))


def _sample_grid(image: Tensor, grid: Tensor) -> Tensor:
    """cuDNN's is bilinear, pads with zeros and aligns the corners."""
    return torch.grid_sampler_2d(image.float(), grid.float(), 0, 0, True).to(image.dtype)


def _of_one_type(operator: Any, *args: Any, **kwargs: Any) -> Any:
    """Unlike CUDA, the CPU takes 32-bit weights with 16-bit input."""
    first, *others = (
        tensor.type().rpartition(".")[2].removesuffix("Tensor") for tensor in core.tensors_in(args)
    )
    for other in set(others) - {first}:
        raise RuntimeError(f"expected scalar type {first} but found {other}")
    return operator(*args, **kwargs)


def _histogram(operator: Any, values: Tensor, *args: Any, out: Tensor | None = None) -> Tensor:
    """Engines count each expert's tokens with it. Only a device takes integers."""
    return operator.overloadpacket(values.double(), *args).to(values.dtype)


def _by_name(function: Callable[..., Any], operator: Any, *args: Any, **kwargs: Any) -> Any:
    names = (argument.name for argument in operator._schema.arguments)
    named = {"input" if name == "self" else name: value for name, value in zip(names, args)}
    result = function(**named, **kwargs)
    # Before torch 2.5, the product comes with its largest magnitude.
    return (result, result.float().abs().max()) if len(operator._schema.returns) == 2 else result


def _scaled_mm(
    input: Tensor,
    mat2: Tensor,
    scale_a: Tensor | None = None,
    scale_b: Tensor | None = None,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    if profile.current().capability < (8, 9):
        raise RuntimeError(
            "torch._scaled_mm is only supported on CUDA devices with compute capability >= 9.0 or 8.9"
        )
    if input.shape[1] % 16 or mat2.shape[1] % 16:
        raise RuntimeError(f"Expected the sizes of {tuple(mat2.shape)} to be divisible by 16")
    if input.element_size() != 1 or mat2.element_size() != 1:
        raise RuntimeError(
            f"Expected mat1 and mat2 to be Float8 matrices, got {input.dtype} and {mat2.dtype}"
        )
    if input.stride(1) != 1 or mat2.stride(0) != 1:
        raise RuntimeError(
            "Only multiplication of row-major and column-major matrices is supported by cuBLASLt"
        )
    result = input.float() @ mat2.float()
    for scale, shape in ((scale_a, (len(input), 1)), (scale_b, (1, mat2.shape[1]))):
        if scale is not None:
            if (
                scale_result is not None
                or scale.dtype != torch.float32
                or (scale.numel() > 1 and scale.shape != shape)
            ):
                journal.lacks("torch._scaled_mm with scales other than by tensor or by row")
            result *= scale
    return (result if bias is None else result + bias).to(out_dtype or input.dtype)


def _attention(operator: Any, *args: Any, **kwargs: Any) -> Any:
    """The fused kernels behind scaled_dot_product_attention. All but the first result serve training."""
    named = {**dict(zip((argument.name for argument in operator._schema.arguments), args)), **kwargs}
    if named.get("dropout_p") or named.get("return_debug_mask"):
        journal.lacks(f"{operator} with dropout")
    query, key, value = (named[name].float() for name in ("query", "key", "value"))
    key, value = (tensor.repeat_interleave(query.shape[1] // key.shape[1], dim=1) for tensor in (key, value))
    scale = named.get("scale")
    scores = query @ key.transpose(-1, -2) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if named.get("attn_bias") is not None:
        scores += named["attn_bias"]
    if named.get("is_causal"):
        # FlashAttention lines the last query up with the last key, and the others the first with the first.
        ahead = key.shape[2] - query.shape[2] if "flash" in operator.name() else 0
        scores.masked_fill_(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1 + ahead), -torch.inf)
    weights = scores.softmax(dim=-1).masked_fill(scores.isneginf().all(dim=-1, keepdim=True), 0.0)

    def on_meta(item: Any) -> Any:
        return core.map_tensors(lambda tensor: torch.empty_like(tensor, device="meta"), item)

    shapes = operator(*on_meta(args), **{name: on_meta(item) for name, item in kwargs.items()})
    results = core.map_tensors(lambda shape: torch.zeros_like(shape, device=core.HOST), shapes)
    results[0].copy_(weights @ value)
    if results[1].numel():
        results[1].flatten(2)[..., : query.shape[2]] = scores.logsumexp(dim=-1)
    return results
