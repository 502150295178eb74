"""A variant's `says`: the text that a tiny model is made to write, cut into tokens."""

import re
from collections.abc import Sequence

MODEL = "tiny:llama"
SPECIAL_TOKENS = ("<unk>", "<s>", "</s>")

_MOST_PIECES = 1000
_BYTE = r"<0x[0-9A-F]{2}>"
_TAG = rf"(?!{_BYTE})</?[\w|]+>|\[[A-Z_]{{4,}}\]"
_PIECE = re.compile(rf"{_BYTE}|{_TAG}|\s*\w+|[^\w\s]|\s+")
# A private-use character tells equal pieces apart, and keeps prompts from holding one. Decoding drops it.
FIRST_MARK = 0xF0000
MARK = f"[{chr(FIRST_MARK)}-{chr(FIRST_MARK + _MOST_PIECES)}]"


def parse_says(value: object) -> tuple[str, ...]:
    """Give the tokens of a variant's `says`, or raise ValueError."""
    pieces = _PIECE.findall(value) if isinstance(value, str) else value
    if not (isinstance(pieces, list) and pieces and all(isinstance(item, str) and item for item in pieces)):
        raise ValueError("must be a text, or a list of texts with one for each token. None may be empty")
    if len(pieces) > _MOST_PIECES:
        raise ValueError(f"has {len(pieces)} tokens. Shorten it to {_MOST_PIECES}")
    if any(re.search(MARK, piece) for piece in pieces):
        raise ValueError("holds a private-use character that the tokenizer drops. Leave it out")
    tags = tags_in(pieces)
    for tag in tags:
        if tag in SPECIAL_TOKENS:
            raise ValueError(f"holds {tag}, which is the tokenizer's own. Leave it out")
        if tags.count(tag) > 1:
            raise ValueError(f"holds {tag} twice, and a tag is one token, which can be said once. Drop one")
    return tuple(pieces)


def tags_in(pieces: Sequence[str]) -> list[str]:
    """Parsers look these up in the vocabulary, so they go by their own names."""
    return [piece for piece in pieces if re.fullmatch(_TAG, piece)]
