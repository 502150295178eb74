"""The model `tiny:./config.json`: a config beside the scenario, shrunk, with the tiny tokenizer."""

import json
from pathlib import Path

from harness.models import shrinking, tiny, tiny_tokenizer
from harness.models.shrinking import Config
from harness.models.tiny_architectures import Shapes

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
        return shrinking.shrink(json.loads(file.read_bytes()))
    except OSError as error:
        raise ValueError(f"{file}: {error.strerror}. Put the model's config.json there.") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file} cannot be shrunk: {error}. Use a built-in tiny model.") from None


def lost_in_shrinking(file: Path) -> str | None:
    """What the config's model has, and the tiny one lacks, that decides which code an engine runs."""
    if key := shrinking.quantisation(json.loads(file.read_bytes())):
        return f"its `{key}`"
    beside = (path for pattern in _SIDE_FILES for path in sorted(file.parent.glob(pattern)))
    return next((f"the file {path.name}" for path in beside if not _is_a_models_config(path)), None)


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
        config = config | {
            "tie_word_embeddings": False
        }  # As in the built-in models, and for the same reasons.
        (folder / "model.safetensors").write_bytes(tiny.seeded_weights(_shapes(config)))
    (folder / "config.json").write_text(shrinking.to_text(config))
    if name := shrinking.remote_class(config):
        text = _CONFIG_CLASS.format(name=name, model_type=config["model_type"])
        (folder / f"{shrinking.CONFIG_MODULE}.py").write_text(text)
    tiny_tokenizer.write(folder)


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
