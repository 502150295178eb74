"""How a model is quantised: read from a `quantization_config`, or written as one for a suffix."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from harness.environment.models.spelling import Option

Config = dict[str, Any]
Layout = Literal["awq", "gptq", "fp8", "compressed-tensors", "bitsandbytes", "ascend", "mxfp4"]
SKIP_KEYS = {
    "awq": "modules_to_not_convert",
    "fp8": "modules_to_not_convert",
    "mxfp4": "modules_to_not_convert",
    "compressed-tensors": "ignore",
    "bitsandbytes": "llm_int8_skip_modules",
}
"""Where each layout's config lists the modules that stay as they are."""


@dataclass(frozen=True)
class Scheme:
    layout: Layout
    bits: int
    is_float: bool = False
    block: tuple[int, int] = (1, 0)
    """The rows and columns that share a scale. 0 is all."""
    symmetric: bool = True
    static: bool = False
    """Whether activations have a stored scale."""
    reordered: bool = False
    nested: bool = False
    packed: bool = True
    cache_scales: bool = False
    skipped: tuple[str, ...] = ()
    only: tuple[str, ...] = ()

    def skips(self, module: str) -> bool:
        def names(entry: str) -> bool:
            if entry.startswith("re:"):
                return re.match(entry[3:], module) is not None
            pattern = ".*".join(map(re.escape, entry.split("*")))
            return re.search(rf"(^|\.){pattern}(\.|$)", module) is not None

        return any(map(names, self.skipped)) or bool(self.only and not any(map(names, self.only)))


def config_for(option: Option) -> Config:
    """As the tools that publish such models write it."""
    settings = option.settings
    match option.name:
        case "awq":
            own: Config = {
                "bits": 4,
                "group_size": int(settings["group"]),
                "zero_point": True,
                "version": "gemm",
            }
        case "gptq":
            own = {"bits": int(settings["bits"]), "group_size": int(settings["group"]), "sym": True}
            own |= {"desc_act": settings["desc_act"] == "true", "checkpoint_format": "gptq"}
        case "fp8":
            own = {"activation_scheme": settings["activations"], "fmt": "e4m3"}
            own |= {"weight_block_size": [128, 128]} if settings["scales"] == "block" else {}
        case "compressed-tensors":
            own = _compressed_config(settings["scheme"])
        case "bitsandbytes":
            own = {f"load_in_{bits}bit": settings["bits"] == bits for bits in "48"}
            own |= {
                "bnb_4bit_quant_type": "nf4",
                "bnb_4bit_use_double_quant": False,
                "llm_int8_threshold": 6.0,
            }
            own |= {"bnb_4bit_compute_dtype": "bfloat16", "bnb_4bit_quant_storage": "uint8"}
        case "w8a8":
            return {
                "quant_method": "ascend",
                "type": "W8A8" if settings["activations"] == "static" else "W8A8_DYNAMIC",
            }
        case _:
            own = {}
    return {"quant_method": option.name, **own}


def _compressed_config(name: str) -> Config:
    kind = "float" if name.startswith("fp8") else "int"
    weights: Config = {
        "type": kind,
        "num_bits": 4 if name == "w4a16" else 8,
        "symmetric": True,
        "dynamic": False,
    }
    inputs: Config | None = weights | {"strategy": "token", "dynamic": True}
    layout = f"{kind}-quantized"
    if name.endswith("a16"):
        weights, inputs, layout = weights | {"strategy": "group", "group_size": 128}, None, "pack-quantized"
    elif name == "fp8-block":
        inputs = weights | {"strategy": "group", "group_size": 128, "dynamic": True}
        weights = weights | {"strategy": "block", "block_structure": [128, 128]}
    else:
        weights = weights | {"strategy": "channel"}
    group = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    return {"format": layout, "config_groups": {"group_0": group}, "quantization_status": "compressed"}


def read_scheme(config: Mapping[str, Any]) -> Scheme:
    """Raises ValueError with what cannot be kept."""
    try:
        return _read(config)
    except (KeyError, TypeError, AttributeError, re.error) as error:
        raise ValueError(f"its `quantization_config`, which cannot be read ({error!r})") from None


def _read(config: Mapping[str, Any]) -> Scheme:
    method = config.get("quant_method")
    skipped = tuple(item for key in {*SKIP_KEYS.values(), "ignored_layers"} for item in config.get(key) or ())
    if method in ("awq", "gptq"):
        bits = config.get("bits") or config["w_bit"]
        dynamic = config.get("dynamic") or {}
        _refuse(
            bits=bits not in range(2, 9),
            version=method == "awq" and str(config.get("version", "gemm")).lower() != "gemm",
            checkpoint_format=method == "gptq" and config.get("checkpoint_format", "gptq") != "gptq",
            dynamic=any(not pattern.startswith("-:") for pattern in dynamic),
            lm_head=config.get("lm_head"),
        )
        return Scheme(
            "awq" if method == "awq" else "gptq",
            bits,
            block=(1, max(config.get("group_size") or config["q_group_size"], 0)),
            symmetric=config.get("sym", True) if method == "gptq" else not config.get("zero_point", True),
            reordered=bool(config.get("desc_act")),
            only=tuple(re.findall(r"[\w.]+", str(config.get("modules_in_block_to_quantize") or ""))),
            skipped=(*skipped, *(f"re:{pattern[2:]}" for pattern in dynamic)),
        )
    if method == "fp8":
        rows, columns = config.get("weight_block_size") or (0, 0)
        _refuse(fmt=config.get("fmt", "e4m3") != "e4m3")
        static = config.get("activation_scheme") == "static"
        cache = bool(config.get("kv_cache_scheme"))
        return Scheme("fp8", 8, True, (rows, columns), static=static, cache_scales=cache, skipped=skipped)
    if method == "compressed-tensors":
        return _read_compressed(config, skipped)
    if method == "bitsandbytes":
        if not config.get("load_in_4bit"):
            return Scheme("bitsandbytes", 8, skipped=skipped)
        _refuse(
            bnb_4bit_quant_type=config.get("bnb_4bit_quant_type") != "nf4",
            bnb_4bit_quant_storage=config.get("bnb_4bit_quant_storage", "uint8") != "uint8",
        )
        return Scheme(
            "bitsandbytes", 4, nested=bool(config.get("bnb_4bit_use_double_quant")), skipped=skipped
        )
    if method == "ascend":
        _refuse(type=config["type"] not in ("W8A8", "W8A8_DYNAMIC"))
        return Scheme("ascend", 8, static=config["type"] == "W8A8")
    if method == "mxfp4":
        return Scheme("mxfp4", 4, True, (1, 32), skipped=skipped)
    raise ValueError(
        f"its `quantization_config`, as weights cannot be packed for the quant_method {method!r}"
    )


def _read_compressed(config: Mapping[str, Any], skipped: tuple[str, ...]) -> Scheme:
    group, *others = config["config_groups"].values()
    weights, inputs = group["weights"], group.get("input_activations")
    cache = config.get("kv_cache_scheme")
    _refuse(
        config_groups=others or group["targets"] != ["Linear"],
        format=config["format"]
        not in ("pack-quantized", "int-quantized", "float-quantized", "naive-quantized"),
        sparsity_config=config.get("sparsity_config"),
        transform_config=config.get("transform_config"),
        kv_cache_scheme=cache and cache.get("strategy", "tensor") != "tensor",
        input_activations=inputs and not inputs.get("dynamic") and not inputs.get("symmetric", True),
    )
    blocks = {
        "tensor": (0, 0),
        "channel": (1, 0),
        "group": (1, weights.get("group_size")),
        "block": weights.get("block_structure"),
    }
    rows, columns = blocks[weights["strategy"]]
    return Scheme(
        "compressed-tensors",
        weights["num_bits"],
        weights.get("type") == "float",
        (rows, columns),
        symmetric=weights.get("symmetric", True),
        static=bool(inputs) and not inputs.get("dynamic"),
        reordered=weights.get("actorder") in ("group", True),
        packed=config["format"] == "pack-quantized",
        cache_scales=bool(cache),
        skipped=skipped,
    )


def _refuse(**is_unknown: object) -> None:
    for key in filter(is_unknown.get, is_unknown):
        raise ValueError(f"the `{key}` of its `quantization_config`, for which weights cannot be packed")


def swap_layers(config: Config, first: int | None, second: int | None) -> Config:
    """Exchange two layers in its lists of modules. The MTP layer's number is the depth, which shrinks."""
    other = {str(first): str(second), str(second): str(first)} if first and second else {}
    text = re.sub(r"(layers\\*\.)(\d+)", lambda at: at[1] + other.get(at[2], at[2]), json.dumps(config))
    return dict(json.loads(text))
