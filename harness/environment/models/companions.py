"""Models that fit a base model: a LoRA adapter, a draft model, and EAGLE heads."""

import re

import numpy

from harness.environment.models.checkpoint import (
    LAYER,
    TOWER,
    Array,
    Checkpoint,
    Config,
    random_for,
    seeded_matrix,
)
from harness.environment.models.spelling import Option
from harness.errors import suggest

_NOT_ADAPTED = re.compile(r"\.experts\.|(^|\.)gate$|_gate$|router|embed|eh_proj|shared_head|conv|^mtp")


def lora(base: Checkpoint, option: Option, base_name: str) -> Checkpoint:
    """In PEFT's layout. It is strong enough to change the answer."""
    rank, depth = int(option.settings["rank"]), base.text.get("num_hidden_layers", 1000)
    matrices = {
        name.removesuffix(".weight"): values.shape
        for name, values in base.weights.items()
        if values.ndim == 2
        and name.endswith(".weight")
        and not ((at := LAYER.match(name)) and int(at["number"]) >= depth)
    }
    if option.settings["modules"] == "all":
        chosen = [
            name
            for name in matrices
            if LAYER.match(name) and not (TOWER.search(name) or _NOT_ADAPTED.search(name))
        ]
        targets = sorted({name.rpartition(".")[2] for name in chosen})
    else:
        targets = option.settings["modules"].split(",")
        for target in targets:
            if not any(f".{name}".endswith(f".{target}") for name in matrices):
                ends = {name.rpartition(".")[2] for name in matrices}
                raise ValueError(f"it has no module {target!r}. {suggest(target, ends)}".rstrip("."))
        chosen = [name for name in matrices if f".{name}".endswith(tuple(f".{target}" for target in targets))]
    weights = {}
    for name in chosen:
        (outputs, inputs), names = matrices[name], ("lora_A.weight", "lora_B.weight")
        if "embed" in name:
            (inputs, outputs), names = matrices[name], ("lora_embedding_A", "lora_embedding_B")
        for side, shape in zip(names, ((rank, inputs), (outputs, rank)), strict=True):
            matrix = seeded_matrix(f"{name}.{side}{option.settings['seed']}", shape, 2 * shape[1])
            weights[f"base_model.model.{name}.{side}"] = matrix.astype(base.dtype)
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base_name,
        "r": rank,
        "lora_alpha": rank,
        "lora_dropout": 0.0,
        "bias": "none",
        "target_modules": targets,
        "inference_mode": True,
    }
    if "SequenceClassification" in str(base.config.get("architectures")):  # PEFT saves the head whole.
        head = [name for name in base.weights if name.startswith(("score.", "classifier."))]
        weights |= {f"base_model.model.{name}": base.weights[name] for name in head}
        config |= {"task_type": "SEQ_CLS", "modules_to_save": ["classifier", "score"]}
    return Checkpoint({}, weights, {"adapter_config.json": config}, "adapter_model.safetensors")


def draft(base: Checkpoint) -> Checkpoint:
    """The base with a few weights gone, so that it guesses some tokens right and some wrong."""
    for name, values in base.weights.items():
        if values.ndim > 1 and LAYER.match(name):
            values[random_for(name, "draft").random_sample(values.shape) < 0.01] = 0
    return base


def eagle(base: Checkpoint, version: int, engine: str = "vllm") -> Checkpoint:
    """One Llama layer on the base's hidden states, whatever the base's own architecture is."""
    text = base.text
    hidden, vocabulary, heads = (
        base.width,
        base.size("vocab_size"),
        base.size("num_attention_heads", "n_head"),
    )
    shared, size, wide = (
        text.get("num_key_value_heads") or heads,
        text.get("head_dim") or hidden // heads,
        2 * hidden,
    )
    kind = {1: "Eagle", 3: "Eagle3"}[version] if engine == "sglang" else ""
    config: Config = {
        "architectures": [f"LlamaForCausalLM{kind}"],
        "model_type": "llama",
        "hidden_size": hidden,
        "intermediate_size": wide,
        "num_hidden_layers": 1,
        "num_attention_heads": heads,
        "num_key_value_heads": shared,
        "head_dim": size,
        "vocab_size": vocabulary,
        "hidden_act": "silu",
        "tie_word_embeddings": False,
        "torch_dtype": numpy.dtype(base.dtype).name,
        **{
            key: text[key]
            for key in ("max_position_embeddings", "bos_token_id", "eos_token_id")
            if key in text
        },
    }
    inputs = hidden * (
        2 if version == 3 else 1
    )  # EAGLE-3 attends to the embedding and the state side by side.
    layer: dict[str, tuple[int, ...]] = {
        "self_attn.q_proj": (heads * size, inputs),
        "self_attn.k_proj": (shared * size, inputs),
        "self_attn.v_proj": (shared * size, inputs),
        "self_attn.o_proj": (hidden, heads * size),
        "mlp.gate_proj": (wide, hidden),
        "mlp.up_proj": (wide, hidden),
        "mlp.down_proj": (hidden, wide),
        "post_attention_layernorm": (hidden,),
    }
    weights: dict[str, Array] = {}
    if version == 3:
        config["draft_vocab_size"] = fewer = vocabulary - 64
        layer |= dict.fromkeys(("input_layernorm", "hidden_norm"), (hidden,))
        shapes = {f"midlayer.{name}": shape for name, shape in layer.items()}
        shapes |= {"norm": (hidden,), "lm_head": (fewer, hidden)}
        states = 3
        if engine == "sglang":  # It takes three layers by number, and a shallow base lacks some of them.
            depth = base.size("num_hidden_layers", "n_layer")
            states = config["num_aux_hidden_states"] = len({2, depth // 2, depth - 3} & {*range(depth)})
        if states > 1:
            shapes["fc"] = (hidden, states * hidden)
        # Its vocabulary is the base's without the first 64 tokens. d2t has the distance to each.
        weights = {"d2t": numpy.full(fewer, 64, numpy.int64), "t2d": numpy.arange(vocabulary) >= 64}
    else:
        shapes = {f"layers.0.{name}": shape for name, shape in layer.items()} | {"fc": (hidden, 2 * hidden)}
        weights["embed_tokens.weight"] = next(
            values
            for name, values in base.weights.items()
            if "head" not in name and values.shape == (vocabulary, hidden)
        )
    for name, shape in shapes.items():
        matrix = seeded_matrix(f"eagle.{name}", shape, shape[-1]) if shape[1:] else numpy.ones(shape)
        weights[f"{name}.weight"] = matrix.astype(base.dtype)
    return Checkpoint(config, weights)
