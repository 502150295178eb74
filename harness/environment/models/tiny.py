"""Tiny models with seeded random weights: their tokenizer, their architectures and their files."""

import json
import math
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.scenario.says import SPECIAL_TOKENS

# The tiny models' tokenizer: ASCII characters and common words, so any run of tokens is valid text.

UNKNOWN_ID, BEGIN_ID, END_ID = range(3)

_WORDS = """
the a an and or but if then not no yes of to in on at by for from with into over under is are was were be
has have had do does can will may I you he she it we they my your our their this that what which who how
why when where one two three four five six seven eight nine ten first last next new old big small long short
good red green blue white black day night year time name word line list story question answer number city
road river hill sea sky sun moon star rain wind tree leaf stone house door table book fruit apple pear plum
bread water cat dog bird fish horse go come see say tell ask give take make find know think read write count
run walk open close start stop user assistant system hello please thanks here there now again very all
some more
"""
VOCABULARY = (
    *SPECIAL_TOKENS,
    *(string.ascii_letters + string.digits + string.punctuation + " \n"),
    *(" " + word for word in _WORDS.split()),
)

_CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message['role'] + ': ' + message['content'] + '\n' }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def write(
    folder: Path,
    vocabulary: Sequence[str] = VOCABULARY,
    tags: Sequence[str] = (),
    decoder: Mapping[str, object] | None = None,
) -> None:
    """Write the files that transformers loads as a fast tokenizer. `tags` are never split, nor skipped."""
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": vocabulary.index(token), "content": token, "special": token not in tags, **flags}
            for token in (*SPECIAL_TOKENS, *tags)
        ],
        "normalizer": None,
        "pre_tokenizer": None,
        "post_processor": None,
        "decoder": decoder or {"type": "Fuse"},
        # With equal scores, a unigram model picks the split that has the fewest tokens.
        "model": {"type": "Unigram", "unk_id": UNKNOWN_ID, "vocab": [[token, -1.0] for token in vocabulary]},
    }
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "unk_token": SPECIAL_TOKENS[UNKNOWN_ID],
        "bos_token": SPECIAL_TOKENS[BEGIN_ID],
        "eos_token": SPECIAL_TOKENS[END_ID],
        "clean_up_tokenization_spaces": False,
        "chat_template": _CHAT_TEMPLATE,
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer, indent=1) + "\n")
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=1) + "\n")


# Each tiny model's configuration, and the names and shapes of its weights.

Shapes = dict[str, tuple[int, ...]]

_HIDDEN = 128
_INTERMEDIATE = 256
_LAYERS = 2

_COMMON = {
    "vocab_size": len(VOCABULARY),
    "hidden_size": _HIDDEN,
    "intermediate_size": _INTERMEDIATE,
    "num_hidden_layers": _LAYERS,
    "hidden_act": "silu",
    "attention_bias": False,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10000.0,
    "max_position_embeddings": 4096,
    "bos_token_id": BEGIN_ID,
    "eos_token_id": END_ID,
    # vLLM 0.4 ignores tying, and would leave the output layer unloaded.
    "tie_word_embeddings": False,
    # Every device has float16, and a T4 has no bfloat16.
    "torch_dtype": "float16",
}


@dataclass(frozen=True)
class Architecture:
    config: Mapping[str, object]
    shapes: Shapes
    files: Mapping[str, str] = field(default_factory=dict)


def _under(prefix: str, shapes: Shapes) -> Shapes:
    return {f"{prefix}.{name}": shape for name, shape in shapes.items()}


def _feed_forward(width: int) -> Shapes:
    return {"gate_proj": (width, _HIDDEN), "up_proj": (width, _HIDDEN), "down_proj": (_HIDDEN, width)}


def _decoder(attention: Shapes, feed_forwards: list[Shapes]) -> Shapes:
    table = (len(VOCABULARY), _HIDDEN)
    shapes: Shapes = {"model.embed_tokens": table, "model.norm": (_HIDDEN,), "lm_head": table}
    norms: Shapes = {"input_layernorm": (_HIDDEN,), "post_attention_layernorm": (_HIDDEN,)}
    for index, feed_forward in enumerate(feed_forwards):
        layer = norms | _under("self_attn", attention) | _under("mlp", feed_forward)
        shapes |= _under(f"model.layers.{index}", layer)
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def llama() -> Architecture:
    """Grouped-query attention, with the smallest head size that every attention backend accepts."""
    heads, key_heads, head_size = 2, 1, 64
    config = _COMMON | {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
    }
    attention: Shapes = {
        "q_proj": (heads * head_size, _HIDDEN),
        "k_proj": (key_heads * head_size, _HIDDEN),
        "v_proj": (key_heads * head_size, _HIDDEN),
        "o_proj": (_HIDDEN, heads * head_size),
    }
    return Architecture(config, _decoder(attention, [_feed_forward(_INTERMEDIATE)] * _LAYERS))


_DEEPSEEK_CONFIG_CLASS = """\
from transformers import PretrainedConfig


class DeepseekV2Config(PretrainedConfig):
    model_type = "deepseek_v2"
    max_position_embeddings = 4096  # transformers 5 reads it before the file's values are set.
"""


def deepseek_v2() -> Architecture:
    """Latent attention, one dense layer and one of experts. Like the real one, it needs remote code."""
    heads, experts, expert_width = 2, 4, 64
    # The engines' kernels are written for these four sizes of the real model.
    latent, plain, rotary, value = 512, 128, 64, 128
    config = _COMMON | {
        "architectures": ["DeepseekV2ForCausalLM"],
        "model_type": "deepseek_v2",
        "auto_map": {"AutoConfig": "configuration_deepseek.DeepseekV2Config"},
        "num_attention_heads": heads,
        "num_key_value_heads": heads,
        "q_lora_rank": None,
        "kv_lora_rank": latent,
        "qk_nope_head_dim": plain,
        "qk_rope_head_dim": rotary,
        "v_head_dim": value,
        "first_k_dense_replace": 1,
        "moe_layer_freq": 1,
        "moe_intermediate_size": expert_width,
        "n_routed_experts": experts,
        "n_shared_experts": 1,
        "num_experts_per_tok": 2,
        "n_group": 1,
        "topk_group": 1,
        "topk_method": "greedy",
        "scoring_func": "softmax",
        "norm_topk_prob": False,
        "routed_scaling_factor": 1.0,
        "rope_scaling": {
            "type": "yarn",
            "factor": 2,
            "original_max_position_embeddings": 2048,
            "beta_fast": 32,
            "beta_slow": 1,
            "mscale": 0.707,
            "mscale_all_dim": 0.707,
        },
    }
    attention: Shapes = {
        "q_proj": (heads * (plain + rotary), _HIDDEN),
        "kv_a_proj_with_mqa": (latent + rotary, _HIDDEN),
        "kv_a_layernorm": (latent,),
        "kv_b_proj": (heads * (plain + value), latent),
        "o_proj": (_HIDDEN, heads * value),
    }
    mixture: Shapes = {"gate": (experts, _HIDDEN)}
    for expert in ("shared_experts", *(f"experts.{index}" for index in range(experts))):
        mixture |= _under(expert, _feed_forward(expert_width))
    shapes = _decoder(attention, [_feed_forward(_INTERMEDIATE), mixture])
    return Architecture(config, shapes, {"configuration_deepseek.py": _DEEPSEEK_CONFIG_CLASS})


# Tiny models with seeded random weights, for bugs that depend on an architecture and not on its skill.

_ARCHITECTURES = {"llama": llama, "deepseek-v2": deepseek_v2}
_SEED = 0

NAMES: tuple[str, ...] = tuple(_ARCHITECTURES)


def generate(name: str, folder: Path) -> None:
    """Write the model `name` into `folder`, in the Hub's layout. The bytes are the same every time."""
    if name not in _ARCHITECTURES:
        raise ValueError(f"no tiny model is called {name!r}; choose from {', '.join(NAMES)}")
    architecture = _ARCHITECTURES[name]()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(architecture.config, indent=1) + "\n")
    for file_name, text in architecture.files.items():
        (folder / file_name).write_text(text)
    (folder / "model.safetensors").write_bytes(seeded_weights(architecture.shapes))
    write(folder)


def seeded_weights(shapes: Shapes) -> bytes:
    import numpy
    from safetensors.numpy import save

    # Unlike Generator, RandomState promises the same stream in every release of numpy.
    random = numpy.random.RandomState(_SEED)
    weights = {}
    for name, shape in shapes.items():
        is_norm = len(shape) == 1
        values = numpy.ones(shape) if is_norm else random.normal(0, 1 / math.sqrt(shape[1]), shape)
        weights[name] = values.astype(numpy.float16)
    # Special tokens score zero, below the best random score, so a greedy answer is never empty or cut short.
    weights["lm_head.weight"][: len(SPECIAL_TOKENS)] = 0
    return save(weights, metadata={"format": "pt"})
