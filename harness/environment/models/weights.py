"""Finish what transformers has written: seed its weights, and add the parts that only engines load."""

import copy
import itertools
import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy

from harness.environment.models.checkpoint import LAYER, TOWER, Array, Checkpoint, random_for, seeded_matrix
from harness.environment.models.origins import POOLING

_OUTPUT = re.compile(r"(^|\.)(lm_head|embed_out|output|head)\.weight")
_KEPT_AS_THEY_ARE = re.compile(r"A_log|dt_bias|\.D$|(^|[._])hc_|altup")  # Not just any value is stable there.
MTP_KEYS = ("num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_layers", "num_mtp_modules")


def restore_names(checkpoint: Checkpoint, renamed: Mapping[str, str]) -> None:
    """Besides `renamed`, transformers 5 leaves a level out of the names of a CLIP or SigLIP tower."""
    if re.match("clip|siglip", (checkpoint.config.get("vision_config") or {}).get("model_type", "")):
        renamed = {**renamed, r"(?<=vision_tower\.)(?!vision_model\.)": "vision_model."}
    for pattern, text in renamed.items():
        checkpoint.weights = {re.sub(pattern, text, name): item for name, item in checkpoint.weights.items()}


def transpose(checkpoint: Checkpoint, pattern: str) -> None:
    for name in filter(re.compile(pattern).search, checkpoint.weights):
        checkpoint.weights[name] = checkpoint.weights[name].swapaxes(-1, -2)


def scale(checkpoint: Checkpoint, factors: Mapping[str, float]) -> None:
    for (pattern, factor), name in itertools.product(factors.items(), checkpoint.weights):
        if re.search(pattern, name):
            checkpoint.weights[name] = checkpoint.weights[name] * factor


def seed(checkpoint: Checkpoint, unsaid: Collection[int]) -> None:
    """The tokens in `unsaid` get low scores, so a greedy answer is valid text and is never cut short."""
    vocabulary = checkpoint.text.get("vocab_size")
    for name, values in checkpoint.weights.items():
        shape = values.shape
        if name.endswith("tid2eid"):  # Each token's experts, which transformers leaves at zero.
            draws = random_for(name).random_sample((shape[0], checkpoint.size("n_routed_experts")))
            values[:] = draws.argsort(axis=1)[:, : shape[1]]
        if values.dtype.kind in "iub" or _KEPT_AS_THEY_ARE.search(name):
            continue
        if (
            sum(size > 1 for size in shape) < 2 and not (len(shape) == 2 and name.endswith("weight"))
        ) or "bias" in name:
            steps = random_for(name).randint(-8, 9, size=shape)
            checkpoint.weights[name] = numpy.asarray(values + steps / 64, numpy.float32)
            continue
        is_stack = len(shape) == 3 and "conv" not in name
        values = seeded_matrix(name, shape, min(shape[1:]) if is_stack else math.prod(shape[1:]))
        if shape[0] == vocabulary and len(shape) == 2:
            values[[*unsaid]] /= 16
        checkpoint.weights[name] = values


def make_it_say(checkpoint: Checkpoint, tokens: Sequence[int], end: int) -> None:
    """The layers add nothing to a token's embedding, so the next token depends on the last one alone."""
    vocabulary = checkpoint.text["vocab_size"]
    outputs = [name for name in checkpoint.weights if _OUTPUT.search(name) and not LAYER.match(name)]
    if not outputs:
        raise ValueError("it has no output layer of its own, which `says` needs")
    for name, values in checkpoint.weights.items():
        if values.ndim == 2 and len(values) == vocabulary:
            # The first code is that of every other token, so any prompt leads to the first piece.
            codes = random_for("says").choice([-1.0, 1.0], (len(tokens) + 1, values.shape[1]))
            table = numpy.zeros_like(values)
            if name in outputs:
                table[[*tokens, end]] = codes / 4
            else:
                table[:], table[[*tokens]] = codes[0], codes[1:]
            checkpoint.weights[name] = table
        elif values.ndim > 1 or name.endswith("bias"):
            checkpoint.weights[name] = numpy.zeros_like(values)


def add_prediction_layers(checkpoint: Checkpoint, style: str | None) -> None:
    """Multi-token prediction: one more decoder layer like the last, and what feeds it."""
    text, weights = checkpoint.text, checkpoint.weights
    count = next(filter(None, map(text.get, MTP_KEYS)), 0)
    if checkpoint.config["model_type"] == "qwen3_next":  # Its config does not say so.
        count = 1
    if not count or style == "unpublished" or any("mtp" in name for name in weights):
        return
    if style is None:
        raise ValueError("the layout of its MTP layer is not known. Remove that layer from the config")
    layers = [found for name in weights if (found := LAYER.match(name)) and not TOWER.search(name)]
    last = max(int(found["number"]) for found in layers if "self_attn" in found["rest"])
    block = {found["rest"]: weights[found[0]] for found in layers if int(found["number"]) == last}
    norm, hidden = block["input_layernorm.weight"], text["hidden_size"]
    joiner, table = (
        numpy.zeros(shape, numpy.float32) for shape in ((hidden, 2 * hidden), (text["vocab_size"], hidden))
    )
    if style == "own module":
        norms = dict.fromkeys(("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"), norm)
        weights |= {f"mtp.{name}.weight": values for name, values in (norms | {"fc": joiner}).items()}
        stack, first = "mtp.layers", 0
    else:
        own: dict[str, Array] = dict.fromkeys(("enorm", "hnorm", "shared_head.norm"), norm)
        own |= {"eh_proj": joiner, "embed_tokens": table, "shared_head.head": table}
        block |= {f"{name}.weight": values for name, values in own.items()}
        stack, first = layers[0]["stack"], text["num_hidden_layers"]
    for number, (name, values) in itertools.product(range(first, first + count), block.items()):
        weights[f"{stack}.{number}.{name}"] = values


def add_pooling(checkpoint: Checkpoint, published: Mapping[str, Any]) -> None:
    """The files by which sentence-transformers and the engines know an embedding model. `published` wins."""
    is_decoder = "CausalLM" in checkpoint.config["architectures"][0]
    paths = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    checkpoint.files["modules.json"] = [
        {"idx": at, "name": str(at), "path": path, "type": f"sentence_transformers.models.{name}"}
        for at, (name, path) in enumerate(paths.items())
    ]
    checkpoint.files[POOLING] = {
        "pooling_mode_cls_token": False,
        "pooling_mode_mean_tokens": not is_decoder,
        "pooling_mode_lasttoken": is_decoder,
    }
    checkpoint.files |= copy.deepcopy(published)
    checkpoint.files[POOLING] |= {"word_embedding_dimension": checkpoint.width}
