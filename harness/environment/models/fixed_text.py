"""A tiny Llama whose weights make it write a given text, through the engine's own forward pass and sampler.

Its layers add nothing to a token's embedding, so the next token depends on the last one alone. Each piece of
the text is a token of its own, whose row in the output layer is the embedding of the piece before it.
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from harness.environment.models import tiny
from harness.environment.models.tiny import END_ID, SPECIAL_TOKENS, VOCABULARY

MODEL = "tiny:llama"

_MOST_PIECES = 1000
_BYTE = r"<0x[0-9A-F]{2}>"
_TAG = rf"(?!{_BYTE})</?[\w|]+>|\[[A-Z_]{{4,}}\]"
_PIECE = re.compile(rf"{_BYTE}|{_TAG}|\s*\w+|[^\w\s]|\s+")
# A private-use character tells equal pieces apart, and keeps prompts from holding one. Decoding drops it.
_FIRST_MARK = 0xF0000
_MARK = f"[{chr(_FIRST_MARK)}-{chr(_FIRST_MARK + _MOST_PIECES)}]"
_DECODERS = (
    {"type": "Replace", "pattern": {"Regex": _MARK}, "content": ""},
    {"type": "ByteFallback"},
    {"type": "Fuse"},
)
_GAIN = 0.5  # The right token then leads by over 25, so sampling picks it too.


def parse_says(value: object) -> tuple[str, ...]:
    """Give the tokens of a variant's `says`, or raise ValueError."""
    pieces = _PIECE.findall(value) if isinstance(value, str) else value
    if not (isinstance(pieces, list) and pieces and all(isinstance(item, str) and item for item in pieces)):
        raise ValueError("must be a text, or a list of texts with one for each token. None may be empty")
    if len(pieces) > _MOST_PIECES:
        raise ValueError(f"has {len(pieces)} tokens. Shorten it to {_MOST_PIECES}")
    if any(re.search(_MARK, piece) for piece in pieces):
        raise ValueError("holds a private-use character that the tokenizer drops. Leave it out")
    tags = _tags(pieces)
    for tag in tags:
        if tag in SPECIAL_TOKENS:
            raise ValueError(f"holds {tag}, which is the tokenizer's own. Leave it out")
        if tags.count(tag) > 1:
            raise ValueError(f"holds {tag} twice, and a tag is one token, which can be said once. Drop one")
    return tuple(pieces)


def _tags(pieces: Sequence[str]) -> list[str]:
    """Parsers look these up in the vocabulary, so they go by their own names."""
    return [piece for piece in pieces if re.fullmatch(_TAG, piece)]


def generate(pieces: Sequence[str], folder: Path) -> None:
    tags = _tags(pieces)
    said = (piece if piece in tags else piece + chr(_FIRST_MARK + at) for at, piece in enumerate(pieces))
    vocabulary = (*VOCABULARY, *said)
    architecture = tiny.llama()
    folder.mkdir(parents=True, exist_ok=True)
    config = {**architecture.config, "vocab_size": len(vocabulary)}
    (folder / "config.json").write_text(json.dumps(config, indent=1) + "\n")
    (folder / "model.safetensors").write_bytes(_weights(architecture.shapes, len(pieces)))
    tiny.write(folder, vocabulary, tags, {"type": "Sequence", "decoders": _DECODERS})


def _weights(shapes: tiny.Shapes, count: int) -> bytes:
    import numpy
    from safetensors.numpy import save

    weights = {name: numpy.full(shape, float(len(shape) == 1)) for name, shape in shapes.items()}
    ordinary, hidden = shapes["lm_head.weight"]
    # The first code is that of every ordinary token, so any prompt leads to the first piece.
    codes = numpy.random.RandomState(0).choice([-1.0, 1.0], (count + 1, hidden))
    weights["model.embed_tokens.weight"] = numpy.vstack([numpy.tile(codes[0], (ordinary, 1)), codes[1:]])
    output = numpy.vstack([numpy.zeros((ordinary, hidden)), codes[:-1]])
    output[END_ID] = codes[-1]
    weights["lm_head.weight"] = output * _GAIN
    return save({name: item.astype(numpy.float16) for name, item in weights.items()}, {"format": "pt"})
