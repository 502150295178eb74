"""Shrink a config with no torch: for import, for plain Llama-like models, and for `--load-format dummy`."""

import json
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.environment.models import tiny
from harness.environment.models.tiny import BEGIN_ID, END_ID, VOCABULARY, Shapes

Config = dict[str, Any]

CONFIG_MODULE = "configuration_tiny"
_HEADS = 2
_LAYERS = 2
_LONGEST_CONTEXT = 4096
_NAMES = {
    "hidden": ("hidden_size", "n_embd", "d_model"),
    "heads": ("num_attention_heads", "n_head", "n_heads"),
    "layers": ("num_hidden_layers", "n_layer", "n_layers", "num_layers"),
}
SIZE_KEYS = tuple(key for keys in _NAMES.values() for key in keys)
_AT_MOST = {
    **dict.fromkeys(("intermediate_size", "ffn_dim", "ffn_hidden_size", "n_inner"), 256),
    **dict.fromkeys(("moe_intermediate_size", "shared_expert_intermediate_size", "q_lora_rank"), 128),
    **dict.fromkeys(("n_routed_experts", "num_experts", "num_local_experts"), 4),
    **dict.fromkeys(("num_experts_per_tok", "experts_per_token"), 2),
    **dict.fromkeys(("n_shared_experts", "n_group", "topk_group", "first_k_dense_replace"), 1),
    **dict.fromkeys(("max_position_embeddings", "n_positions", "seq_length"), _LONGEST_CONTEXT),
    "max_window_layers": _LAYERS,
}
_QUANTISATION = ("quantization_config", "compression_config", "quantization", "quantize_config")
_LEFT_OUT = (*_QUANTISATION, "auto_map", "_name_or_path", "dtype")


def shrink(config: object) -> Config:
    """Shrinking twice changes nothing more. Raises ValueError with the reason if it cannot be done."""
    if not isinstance(config, dict) or not _is_name(config.get("model_type"), r"[\w-]+"):
        raise ValueError("it has no model_type")
    if parts := [key for key in ("vision_config", "audio_config", "text_config") if key in config]:
        raise ValueError(f"it has several parts ({parts[0]})")
    hidden, heads, layers = (_size(config, role) for role in _NAMES)
    head_size = hidden // heads
    if not 0 < head_size <= 512:
        raise ValueError("its attention heads have no usual size")
    # Kernels are written for certain sizes of head, so heads get fewer but no smaller.
    sizes = {
        "hidden": head_size * min(heads, _HEADS),
        "heads": min(heads, _HEADS),
        "layers": min(layers, _LAYERS),
    }
    tiny = {key: value for key, value in config.items() if key not in _LEFT_OUT}
    for key, value in tiny.items():
        if key in _AT_MOST and type(value) is int:
            tiny[key] = min(value, _AT_MOST[key])
        elif isinstance(value, list) and len(value) == layers > _LAYERS and "layer" in key:
            other = next((item for item in value if item != value[0]), value[0])
            tiny[key] = [value[0], other]  # One layer of each kind.
        elif key.endswith("_token_id") and value is not None:
            tiny[key] = END_ID
    tiny |= {key: sizes[role] for role, keys in _NAMES.items() for key in keys if key in config}
    if type(shared := config.get("num_key_value_heads")) is int:
        tiny["num_key_value_heads"] = sizes["heads"] if shared == heads else 1
    if config.get("word_embed_proj_dim") == hidden:
        tiny["word_embed_proj_dim"] = sizes["hidden"]
    if name := remote_class(config):
        tiny["auto_map"] = {"AutoConfig": f"{CONFIG_MODULE}.{name}"}
    return tiny | {
        "vocab_size": len(VOCABULARY),
        "bos_token_id": BEGIN_ID,
        "eos_token_id": END_ID,
        "torch_dtype": "float16",
    }


def quantisation(config: Mapping[str, Any]) -> str | None:
    """The key, at any depth, that says that the weights are quantised. A tiny model's never are."""
    for key, value in config.items():
        if (key in _QUANTISATION and value) or _is_narrow_type(key, value):
            return key
        if isinstance(value, dict) and (inner := quantisation(value)):
            return f"{key}.{inner}"
    return None


def _is_narrow_type(key: str, value: object) -> bool:
    return key in ("dtype", "torch_dtype") and re.search(r"(float|fp|int)[48]", str(value)) is not None


def remote_class(config: Mapping[str, Any]) -> str | None:
    """The config class that the model brings. Its code is never fetched: an empty class stands in."""
    classes = config.get("auto_map")
    name = str(classes.get("AutoConfig", "")).rpartition(".")[2] if isinstance(classes, dict) else ""
    return name if _is_name(name, r"[A-Za-z]\w*Config") else None


def to_text(config: Config) -> str:
    return json.dumps(config, indent=1) + "\n"


def _size(config: Config, role: str) -> int:
    size = next((config[key] for key in _NAMES[role] if key in config), None)
    if type(size) is not int or size < 1:
        raise ValueError(f"it has no {_NAMES[role][0]}")
    return size


def _is_name(value: object, pattern: str) -> bool:
    return isinstance(value, str) and len(value) < 100 and re.fullmatch(pattern, value, re.ASCII) is not None


# The model `tiny:./config.json`: a config beside the scenario, shrunk, with the tiny tokenizer.

_LLAMA_LIKE = ("LlamaForCausalLM", "MistralForCausalLM", "Qwen2ForCausalLM", "Qwen3ForCausalLM")
# Engines choose their code by these files beside a config: quantisation, and the modules of an embedder.
_SIDE_FILES = ("*quant*_config.json", "quant_model_description*.json", "modules.json")
_CONFIG_CLASS = """\
from transformers import PretrainedConfig


class {name}(PretrainedConfig):
    model_type = "{model_type}"
"""


def read_config(file: Path) -> Config:
    """Give the shrunk config, or raise ValueError."""
    try:
        return shrink(json.loads(file.read_bytes()))
    except OSError as error:
        raise ValueError(f"{file}: {error.strerror}. Put the model's config.json there.") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file} cannot be shrunk: {error}. Use a built-in tiny model.") from None


def side_files(file: Path) -> list[Path]:
    """The files beside a config that decide which code an engine runs."""
    beside = {path for pattern in _SIDE_FILES for path in file.parent.glob(pattern)}
    return sorted(path for path in beside - {file} if not _is_a_models_config(path))


def _is_a_models_config(file: Path) -> bool:
    """A scenario may hold the configs of several variants, under any names."""
    try:
        read_config(file)
    except ValueError:
        return False
    return True


def has_weights(config: Config) -> bool:
    """Other architectures need the engine's `--load-format dummy`."""
    known = config.get("architectures") in [[name] for name in _LLAMA_LIKE]
    sized = all(type(config.get(key)) is int for key in ("hidden_size", "intermediate_size"))
    named = {"num_attention_heads", "num_hidden_layers"} <= set(config)
    return known and sized and named and config.get("head_dim") in (None, *range(1, 513))


def generate(config: Config, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if has_weights(config):
        config = config | {"tie_word_embeddings": False}  # As in the built-in models.
        (folder / "model.safetensors").write_bytes(tiny.seeded_weights(_shapes(config)))
    (folder / "config.json").write_text(to_text(config))
    if name := remote_class(config):
        _write_config_class(name, config, folder)
    tiny.write(folder)


def add_config_class(base: Path, folder: Path) -> None:
    """Copy a model, with a config class of its own: many are published before transformers has one."""
    shutil.copytree(base, folder)
    config = json.loads((folder / "config.json").read_bytes())
    name = f"{config['architectures'][0].partition('For')[0]}Config"
    (folder / "config.json").write_text(
        to_text(config | {"auto_map": {"AutoConfig": f"{CONFIG_MODULE}.{name}"}})
    )
    _write_config_class(name, config, folder)


def _write_config_class(name: str, config: Config, folder: Path) -> None:
    (folder / f"{CONFIG_MODULE}.py").write_text(
        _CONFIG_CLASS.format(name=name, model_type=config["model_type"])
    )


def _shapes(config: Config) -> Shapes:
    hidden, wide, heads = config["hidden_size"], config["intermediate_size"], config["num_attention_heads"]
    head = config.get("head_dim") or hidden // heads
    query, key = heads * head, (config.get("num_key_value_heads") or heads) * head
    attention = {"q": (query, hidden), "k": (key, hidden), "v": (key, hidden), "o": (hidden, query)}
    feed_forward = {"gate": (wide, hidden), "up": (wide, hidden), "down": (hidden, wide)}
    (architecture,) = config["architectures"]
    biased = "qkvo" * bool(config.get("attention_bias")) or "qkv" * (architecture == "Qwen2ForCausalLM")
    layer: Shapes = {
        **{f"{name}_layernorm.weight": (hidden,) for name in ("input", "post_attention")},
        **{f"self_attn.{name}_proj.weight": shape for name, shape in attention.items()},
        **{f"self_attn.{name}_proj.bias": attention[name][:1] for name in biased},
        **{f"self_attn.{name}_norm.weight": (head,) for name in "qk" * (architecture == "Qwen3ForCausalLM")},
        **{f"mlp.{name}_proj.weight": shape for name, shape in feed_forward.items()},
        **{
            f"mlp.{name}_proj.bias": shape[:1]
            for name, shape in feed_forward.items()
            if config.get("mlp_bias")
        },
    }
    table = (config["vocab_size"], hidden)
    shapes: Shapes = {
        "model.embed_tokens.weight": table,
        "model.norm.weight": (hidden,),
        "lm_head.weight": table,
    }
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    return shapes
