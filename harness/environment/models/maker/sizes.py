"""Make a config narrow and shallow, by the names of its keys. All that is not a size stays."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

Config = dict[str, Any]

_HIDDEN = ("hidden_size", "n_embd", "d_model", "embed_dim")
_HEADS = (
    "num_attention_heads",
    "n_head",
    "n_heads",
    "num_heads",
    "encoder_attention_heads",
    "attention_heads",
)
_OTHER_HEADS = (
    "decoder_attention_heads",
    "swa_num_attention_heads",
    "linear_num_heads",
)
_LINEAR_HEADS = ("linear_num_key_heads", "linear_num_value_heads")
_STATE_GROUPS = ("n_groups", "mamba_n_groups", "mamba_ngroups", "o_groups")
_KEY_HEADS = re.compile(r"(swa_)?num_(global_)?(key_value|kv)_heads|num_query_groups")
DEPTH = (
    "num_hidden_layers",
    "n_layer",
    "n_layers",
    "num_layers",
    "depth",
    "encoder_layers",
    "decoder_layers",
)
_EXPERTS = re.compile(r"(moe_)?(n|num)_(routed_|local_)?experts|zero_expert_num")
_CHOSEN = re.compile(r"(num_)?experts_per_tok(en)?|moe_k|moe_top_?k|top_k_experts|n_group|num_expert_groups?")
_EXPERT_WIDTH = re.compile(r".*(moe|expert|shared).*(intermediate|ffn_hidden)_size|expert_hidden_dim")
_DENSE_WIDTH = re.compile(r".*intermediate_size.*|.*ffn_(dim|hidden_size)|n_inner|d_ff|mlp_dim|block_ff_dim")
_WINDOW = re.compile(r"sliding_window(_size)?|attention_chunk_size")
_VOCABULARY = re.compile(r"(unpadded_|padded_)?vocab_size(_per_layer_input)?")
_LAYER_NUMBERS = re.compile(r".*(layers|layer_ids|layer_indices|_idxs|_indexes)")
# A tower's keys that name the width of the text model, and the other way round.
_TEXT_WIDTH = (
    "out_hidden_size",
    "text_hidden_size",
    "output_dim",
    "output_proj_dims",
    "mm_embed_dim",
)
_LIKE_HIDDEN = ("word_embed_proj_dim", "block_dim", "conv_dim", "embedding_size", "ple_embed_dim")
# These repeat the width of some part, often another one.
_SOME_WIDTH = re.compile(r".+_hidden_size|projection_(dim|size)")
_AT_MOST = {
    **dict.fromkeys(("q_lora_rank", "o_lora_rank", "moe_latent_size", "projector_input_dim"), 256),
    **dict.fromkeys(("topk_group", "num_kv_shared_layers"), 1),
    "num_layers_per_stack": 2,
    "hidden_size_per_layer_input": 64,
    "ngram_vocab_size_base": 1024,
    "max_position_embeddings": 262_144,  # Engines keep a table of rotations for every position.
}
# The number of a state-space layer's heads, their size, and how much wider than the model they are together.
_STATE_SPACE = (
    ("mamba_n_heads", "mamba_d_head", "mamba_expand"),
    ("mamba_num_heads", "mamba_head_dim", "expand"),
    ("n_mamba_heads", "mamba_headdim", "mamba_expand"),
    ("num_heads", "head_dim", "expand"),
)
_GROUP = 128  # Quantised weights come in groups of this many, on each device.


def is_size(key: str) -> bool:
    widths = (*_HIDDEN, *_TEXT_WIDTH, *_LIKE_HIDDEN, "head_dim")
    counts = (*_HEADS, *_OTHER_HEADS, *_LINEAR_HEADS, *_STATE_GROUPS, *DEPTH)
    patterns = (_KEY_HEADS, _EXPERTS, _CHOSEN, _EXPERT_WIDTH, _DENSE_WIDTH, _WINDOW, _VOCABULARY)
    return key in (*widths, *counts, *_AT_MOST) or any(pattern.fullmatch(key) for pattern in patterns)


def parts(config: Config) -> Iterator[tuple[str, Config]]:
    """The config and those within it, each with its key."""
    yield "", config
    for key, value in config.items():
        if (
            isinstance(value, dict)
            and key.endswith("_config")
            and not re.match("quant|compress|per_layer", key)
        ):
            yield from ((inner or key, part) for inner, part in parts(value))


def text_part(config: Config) -> Config:
    found = dict(parts(config))
    return next(
        (found[key] for key in ("text_config", "llm_config", "language_config") if key in found), config
    )


def _first(config: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next((config[key] for key in keys if type(config.get(key)) is int), None)


def narrow(config: Config, devices: int, vocabulary: int | None) -> None:
    """Kernels are written for certain sizes of head, so heads get fewer but no smaller."""
    text = text_part(config)
    text_width = _first(text, _HIDDEN)
    widths: dict[int, int] = {}
    for _, part in parts(config):
        before = _first(part, _HIDDEN)
        _narrow_part(part, devices, is_text=part is text)
        widths |= {before: _first(part, _HIDDEN)} if _first(part, _HEADS) else {}
    for _, part in parts(config):
        for key, value in part.items():
            is_outer = part is not text and key == "hidden_size" and not _first(part, _HEADS)
            is_outer |= key == "hidden_size" and "embed_dim" in part and part is not text
            if type(value) is int and (key in _TEXT_WIDTH or (is_outer and text_width)):
                part[key] = _first(text, _HIDDEN)
            elif type(value) is int and _SOME_WIDTH.fullmatch(key) and not is_size(key):
                part[key] = widths.get(value, value)
            elif key == "vision_output_dim" and "projector_input_dim" in part:
                part[key] = part["projector_output_dim"] = part["projector_input_dim"]
                part["intermediate_size"] = 4 * part["hidden_size"]  # Its adapter takes four patches at once.
            elif vocabulary and type(value) is int and _VOCABULARY.fullmatch(key) and part in (text, config):
                part[key] = vocabulary


def _narrow_part(config: Config, devices: int, *, is_text: bool) -> None:
    before = dict(config)
    hidden = _first(config, ("embed_dim", *_HIDDEN))
    heads, fewer = _first(config, _HEADS), math.lcm(4 if is_text else 2, devices)
    group = _GROUP * math.lcm(2, devices)
    if hidden is None:
        return
    size = config.get("head_dim") or (heads and hidden // heads)
    width = size * fewer if heads and size * heads == hidden and "kv_lora_rank" not in config else group
    for key, value in before.items():
        if type(value) is int and value > 0:
            config[key] = _narrowed(key, value, before, width, fewer, group)
        elif isinstance(value, list) and value and all(type(item) is int for item in value):
            if key == "num_attention_heads_per_layer":
                config[key] = [fewer * (1 + (item > min(value))) for item in value]
            elif is_size(key):
                config[key] = [_narrowed(key, item, before, width, fewer, group) for item in value]
    for overrides in (config.get("per_layer_config") or {}).values():
        overrides |= {
            key: _narrowed(key, value, before, width, fewer, group)
            for key, value in overrides.items()
            if type(value) is int
        }
    for count, head, expand in _STATE_SPACE:
        if type(before.get(count)) is int and (expand in before or "mamba" in count):
            config[head] = 64
            config[count] = int(before.get(expand, 2) * width) // 64
            if config.get("mamba_d_ssm"):
                config["mamba_d_ssm"] = config[count] * 64
            break


def _narrowed(key: str, value: int, before: Config, width: int, heads: int, group: int) -> int:
    if key in _HIDDEN or (key in _LIKE_HIDDEN and value == _first(before, _HIDDEN)):
        return width
    shares = group // _GROUP  # Engines copy an attention's key heads to more devices, but not these.
    if key in _LINEAR_HEADS:
        is_shared = len({before.get(name) for name in _LINEAR_HEADS}) > 1
        return shares * (1 + ("value" in key)) if is_shared else heads
    if key in _STATE_GROUPS:
        return min(value, shares)
    if key in _HEADS or key in _OTHER_HEADS:
        return heads
    if _KEY_HEADS.fullmatch(key):
        return heads if value == _first(before, _HEADS) else 1 if value == 1 else heads // 2
    if _EXPERTS.fullmatch(key):
        return min(value, math.lcm(8, heads))
    if _EXPERT_WIDTH.fullmatch(key):
        return group
    if _DENSE_WIDTH.fullmatch(key):
        has_only_experts = any(before[name] for name in before if _EXPERTS.fullmatch(name)) and not any(
            _EXPERT_WIDTH.fullmatch(name) for name in before
        )
        return group if has_only_experts and key == "intermediate_size" else 3 * group
    if _CHOSEN.fullmatch(key):
        return min(value, 2)
    if _WINDOW.fullmatch(key):  # So that a short prompt reaches past it.
        return min(value, 128)
    return min(value, _AT_MOST.get(key, value))


def lists_layers(key: str, value: object) -> bool:
    """Whether it names layers by their numbers, and has not one entry for each layer."""
    is_numbers = isinstance(value, list) and all(type(at) is int for at in value)
    return (
        isinstance(value, list)
        and is_numbers
        and len(set(value)) == len(value)
        and bool(_LAYER_NUMBERS.fullmatch(key))
    )


def keep_layers(config: Config, depth: int, kept: int) -> None:
    """The first layers stay, so periods and offsets still hold."""
    for key, value in list(config.items()):
        if type(value) is int and value > kept and (key in DEPTH or key == "max_window_layers"):
            config[key] = kept
        elif key == "moe_layer_end_index" and type(value) is int:
            config[key] = min(value, kept - 1)
        elif key == "linear_attn_config" and value:  # It counts layers from one.
            value |= {
                name: [at for at in own if at <= kept]
                for name, own in value.items()
                if lists_layers(name, own)
            }
        elif key == "per_layer_config" and value:
            config[key] = {number: own for number, own in value.items() if int(number) < kept}
        elif (
            isinstance(value, list | str)
            and len(value) == depth
            and re.search("layer|pattern|_size$|_types$|ratios|_idxs", key)
        ):
            config[key] = value[:kept]
        elif lists_layers(key, value):
            # A tower's chosen layers are its last ones, which must not all go.
            last = [kept - 1 - key.startswith("deepstack")] * (key.endswith("_indexes") and bool(value))
            config[key] = [at for at in value if at < kept] or last
