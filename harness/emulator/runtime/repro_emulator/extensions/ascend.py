"""The operators of torch_npu and of the plugin: declared by their real schemas, then given kernels."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from importlib import import_module, metadata
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch._vendor.packaging.version import Version

from .. import journal
from ..missing import hollow, missing, provide
from ..pytorch import device, npu, npu_sleep
from . import schemas
from .ascend_kernels import (
    SHAPE_FUNCTIONS,
    attention,
    cache,
    experts,
    fused_attention,
    gated_delta,
    layers,
    lora,
    quantisation,
    rotary,
    sampling,
)
from .kernels import views
from .schemas import Kernels

TORCH_NPU: Kernels = {
    "npu_rms_norm": layers.rms_norm,
    "npu_gemma_rms_norm": layers.gemma_rms_norm,
    "npu_add_rms_norm": layers.add_rms_norm,
    "npu_swiglu": layers.swiglu,
    "npu_fast_gelu": layers.fast_gelu,
    "npu_transpose_batchmatmul": layers.transpose_batchmatmul,
    "npu_prefetch": layers.prefetch,
    "npu_scatter_nd_update_": layers.scatter_nd_update,
    "npu_quantize": quantisation.quantize,
    "npu_dynamic_quant": quantisation.dynamic_quant,
    "npu_add_rms_norm_quant": quantisation.add_rms_norm_quant,
    "npu_quant_matmul": quantisation.quant_matmul,
    "npu_rotary_mul": rotary.rotary_mul,
    "npu_apply_rotary_pos_emb": rotary.apply_rotary_pos_emb,
    "npu_mrope": rotary.mrope,
    "npu_interleave_rope": rotary.interleave_rope,
    "npu_kv_rmsnorm_rope_cache": cache.kv_rmsnorm_rope_cache,
    "npu_scatter_pa_kv_cache": cache.scatter_pa_kv_cache,
    "npu_gather_pa_kv_cache": cache.gather_pa_kv_cache,
    "npu_fused_infer_attention_score": fused_attention.fused_infer_attention_score,
    "npu_fused_infer_attention_score_v2": fused_attention.fused_infer_attention_score,
    "npu_fusion_attention": fused_attention.fusion_attention,
    "npu_attention_update": fused_attention.attention_update,
    "npu_moe_gating_top_k": experts.gating_top_k,
    "npu_moe_gating_top_k_softmax": experts.gating_top_k_softmax,
    "npu_moe_init_routing": experts.init_routing,
    "npu_moe_init_routing_v2": experts.init_routing_v2,
    "npu_moe_compute_expert_tokens": experts.compute_expert_tokens,
    "npu_grouped_matmul": experts.grouped_matmul,
    "npu_moe_finalize_routing": experts.finalize_routing,
    "npu_moe_token_permute": experts.token_permute,
    "npu_moe_token_unpermute": experts.token_unpermute,
    "npu_top_k_top_p": sampling.top_k_top_p,
}
ATB: Kernels = {
    "_npu_matmul_add_fp32": layers.matmul_add_fp32,
    "_npu_rotary_embedding": rotary.rotate_in_place,
    "_npu_reshape_and_cache": cache.reshape_and_cache,
    "_npu_reshape_and_cache_siso": cache.reshape_and_cache_siso,
    "_npu_flash_attention": attention.flash_attention,
    "_npu_flash_attention_unpad": attention.flash_attention_unpad,
    "_npu_flash_attention_qlens": attention.flash_attention_qlens,
    "_npu_paged_attention": attention.paged_attention,
    "_npu_paged_attention_mla": attention.paged_attention_mla,
    "_npu_paged_attention_splitfuse": attention.paged_attention_splitfuse,
    "npu_paged_cache_load": cache.paged_cache_load,
    "npu_ring_mla": attention.ring_mla,
}
PLUGIN: Kernels = {
    "rotary_embedding": rotary.rotate_copies,
    "get_masked_input_and_mask": layers.masked_input_and_mask,
    "batch_matmul_transpose": layers.batch_matmul_transpose,
    "npu_gemma_rms_norm": layers.plugin_gemma_rms_norm,
    "npu_add_rms_norm_bias": layers.add_rms_norm,
    "moe_gating_top_k": experts.gating_top_k,
    "npu_moe_init_routing_custom": experts.init_routing_v2,
    "bgmv_shrink": lora.bgmv_shrink,
    "bgmv_expand": lora.bgmv_expand,
    "sgmv_shrink": lora.sgmv_shrink,
    "sgmv_expand": lora.sgmv_expand,
    "npu_fused_gdn_gating": gated_delta.fused_gdn_gating,
    "npu_causal_conv1d_custom": gated_delta.causal_conv1d,
    "npu_recurrent_gated_delta_rule": gated_delta.recurrent_gated_delta_rule,
    "chunk_gated_delta_rule_fwd_h": gated_delta.chunk_states,
    "chunk_fwd_o": gated_delta.chunk_outputs,
    "npu_copy_and_expand_eagle_inputs": sampling.expand_draft_inputs,
    "swap_blocks": cache.swap_blocks,
    "swap_blocks_batch": cache.swap_blocks_batch,
}
_SPELLINGS = {**fused_attention.V2_NAMES, "bias_opt": "bias"}
# ND is row-major order. FRACTAL_NZ is tiled, which changes neither a tensor's shape nor its values.
_ND, _FRACTAL_NZ = 2, 29
_TABLE = Path(__file__).parents[1] / "vendor/ascend/schemas.txt"
_libraries: list[Any] = []


def _format_of(input: Tensor) -> int:
    return int(getattr(input.untyped_storage(), "npu_format", _ND))


def _format_cast(input: Tensor, acl_format: int) -> Tensor:
    if acl_format not in (_ND, _FRACTAL_NZ):
        journal.lacks(f"npu_format_cast with format {acl_format}")
    if acl_format != _format_of(input):
        input = input.clone(memory_format=torch.contiguous_format)
        input.untyped_storage().npu_format = acl_format
    return input


def _workspace(query: Tensor) -> Tensor:
    """Our kernels need none, whatever the other arguments are."""
    return query.new_empty(1, dtype=torch.uint8)


# These take device tensors, and launch no kernel of ours.
HOST_CODE: Kernels = {
    "get_npu_format": _format_of,
    "npu_format_cast": _format_cast,
    "weak_ref_tensor": views.weak_ref_tensor,
    "_npu_paged_attention_get_workspace": _workspace,
    "_npu_fused_infer_attention_score_get_max_workspace": _workspace,
    "_npu_fused_infer_attention_score_v2_get_max_workspace": _workspace,
}


@functools.cache
def torch_npu_version() -> str:
    """The release that the plugin asks for, or else the one made for this PyTorch."""
    for plugin in metadata.distributions(name="vllm-ascend"):
        for requirement in plugin.requires or ():
            if pinned := re.match(r"torch[-_]npu ?==([\w.]+)", requirement):
                return pinned[1]
    return str(Version(torch.__version__).base_version)


@functools.cache
def _torch_npu_schemas() -> tuple[list[str], set[str]]:
    """The schemas of the nearest known release, and the operators that this one is known not to have."""
    sections = [part.splitlines() for part in _TABLE.read_text().split("\n[")[1:]]
    releases = sorted({name for heading, *_ in sections for name in heading[:-1].split()}, key=Version)
    wanted = torch_npu_version()
    nearest = next((name for name in releases if Version(name) >= Version(wanted)), releases[-1])
    present = [line for heading, *lines in sections if nearest in heading[:-1].split() for line in lines]
    every = {_name(line) for _, *lines in sections for line in lines}
    return present, every - set(map(_name, present)) if nearest == wanted else set()


def _name(schema: str) -> str:
    return re.split(r"[.(]", schema.partition("(")[0].rpartition("::")[2])[0].strip()


def fill_torch_npu(module: ModuleType) -> None:
    present, absent = _torch_npu_schemas()
    for namespace, kernels in (("npu", TORCH_NPU), ("atb", ATB)):
        texts = [line.partition("::")[2] for line in present if line.startswith(namespace)]
        operators = _define(namespace, texts, kernels)
        _lack_the_rest(getattr(torch.ops, namespace), lambda name: name not in absent)
        # The newer operators of ATB are in torch_npu.atb alone.
        vars(module).update(
            item for item in operators.items() if namespace == "npu" or item[0].startswith("_")
        )
    _lack_the_rest(module, lambda name: name not in absent)


def fill_atb(module: ModuleType) -> None:
    vars(module)["__getattr__"] = functools.partial(getattr, torch.ops.atb)


def fill_extension(module: ModuleType) -> None:
    """Importing the extension registers its operators. Their schemas are in its library, or its C++."""
    built = sorted(Path(import_module("vllm_ascend").__path__[0]).glob("vllm_ascend_C*.so"))
    if built:
        strings = set(re.findall(r"[ -~]{2,}(?=\0)", built[0].read_bytes().decode("latin-1")))
        namespace = "_C_ascend" if "_C_ascend" in strings else "_C"
        texts = [text for text in strings if re.fullmatch(r"[a-z_]\w*\(.*\) *->.*", text)]
        # A compiler may cut a schema into pieces. The operator's name is still there.
        _lack_the_rest(getattr(torch.ops, namespace), strings.__contains__)
    else:
        found = schemas.from_sources("vllm-ascend") or journal.lacks("the schemas of vllm-ascend's operators")
        namespace = "_C_ascend" if any(key.endswith("/_C_ascend") for key in found) else "_C"
        # The 310P has a library of its own, which comes first in the file.
        texts = [text for group in found.values() for text in group if not _name(text).endswith("_310")]
    _define(namespace, {text.partition("(")[0].strip(): text for text in texts}.values(), PLUGIN)
    provide(module, npu_sleep.EXTENSION)
    hollow(module)


def _lack_the_rest(module: ModuleType, may_exist: Callable[[str], bool]) -> None:
    def find(name: str) -> Any:
        if name.startswith("__") or name == "_dir" or not may_exist(name):
            raise AttributeError(f"module '{module.__name__}' has no attribute '{name}'")
        if torch._C._jit_get_schemas_for_operator(f"{module.__name__.rpartition('.')[2]}::{name}"):
            return type(module).__getattr__(module, name)
        return missing(f"{module.__name__}.{name}")

    vars(module)["__getattr__"] = find


def _define(namespace: str, texts: Iterable[str], kernels: Kernels) -> dict[str, Any]:
    library = torch.library.Library(namespace, "FRAGMENT")
    _libraries.append(library)
    # A call tries the overloads in the order of their definition, so the default one comes first.
    declared = []
    for text in sorted(texts):
        with suppress(RuntimeError):  # A later torch has lost a type, such as that of named dimensions.
            library.define(text)
            declared.append(torch._C.parse_schema(text))
    for schema in declared:
        overload = f"{schema.name}.{schema.overload_name}".rstrip(".")
        label = f"torch.ops.{namespace}.{schema.name}"
        operator = _Operator(label, schema, kernels.get(schema.name) or HOST_CODE.get(schema.name))
        library.impl(overload, npu.entry(operator.run), "CompositeExplicitAutograd")
        library.impl(overload, operator.shapes, "Meta")
    return {schema.name: getattr(getattr(torch.ops, namespace), schema.name) for schema in declared}


class _Operator:
    """One overload. The kernel's shape function allocates the results, then the kernel is submitted."""

    def __init__(self, label: str, schema: Any, kernel: Callable[..., Any] | None) -> None:
        self.label, self.schema, self.kernel = label, schema, kernel

    @functools.cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.kernel or journal.lacks(self.label)).parameters

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[dict[str, Any], Any]:
        """The kernel's arguments, and the list `out` of an overload that is given its results."""
        known, out = {}, None
        for place, argument in enumerate(self.schema.arguments):
            value = args[place] if place < len(args) else kwargs.get(argument.name, argument.default_value)
            name = argument.name if argument.name in self.parameters else _SPELLINGS.get(argument.name, "")
            if name in self.parameters:
                known[name] = value
            elif argument.name == "out" and isinstance(value, list):
                out = value
            elif argument.name == "workspace" or self.kernel is _workspace or value is None:
                continue
            elif device.tensors_in([value]) or value != argument.default_value:
                journal.lacks(f"{self.label} with {argument.name}")
        return known, out

    def allocate(self, known: Mapping[str, Any], out: Any) -> Any:
        if out is not None:
            return tuple(out)
        if self.kernel and (allocate := SHAPE_FUNCTIONS.get(self.kernel)):
            return allocate(*(known[name] for name in _parameter_names(allocate)))
        # A kernel with no results writes into its arguments, and the operator may return those.
        written = [known[item.name] for item in self.schema.arguments if item.kwarg_only and item.alias_info]
        return tuple(written) if self.schema.returns else None

    def shapes(self, *args: Any, **kwargs: Any) -> Any:
        with journal.our_fault(f"the shapes of {self.label} for these arguments"):
            known, out = self.bind(args, kwargs)
            if self.schema.name in HOST_CODE:
                return HOST_CODE[self.schema.name](**known)
            results = self.allocate(known, out)
            if any(item.alias_info for item in self.schema.returns):
                return results
            return device.map_tensors(torch.empty_like, results)

    def run(self, *args: Any, **kwargs: Any) -> Any:
        with journal.our_fault(f"{self.label} for these arguments"), torch.no_grad():
            known, out = self.bind(args, kwargs)
            journal.stand_in(self.label)
            on_host = [name for name in known if "HostTensor" in str(self.parameters[name].annotation)]
            npu.refuse_mixing(self.schema.name, {**known, "out": out, **dict.fromkeys(on_host)})
            if self.schema.name in HOST_CODE:
                return HOST_CODE[self.schema.name](**known)
            # The host reads these as it launches the kernel, so a graph keeps the values of that moment.
            read = set(on_host) - {item.name for item in self.schema.arguments if item.alias_info}
            known.update((name, known[name].clone()) for name in read if known[name].is_cpu)
            results = self.allocate(known, out)
            device.launch(self.compute, device.tensors_in([results]), **known)
            return results

    def compute(self, targets: list[Tensor], /, **known: Any) -> None:
        assert self.kernel is not None
        with journal.our_fault(f"{self.label} for these arguments"):
            for target, value in zip(targets, device.tensors_in([self.kernel(**known)])):
                if value.numel() and value.data_ptr() != target.data_ptr():
                    target.copy_(value.reshape(target.shape))


@functools.cache
def _parameter_names(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)
