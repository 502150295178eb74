"""A made model's tokenizer: bytes, common words and its family's tokens, or else the real one."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from harness.environment.models import tiny
from harness.environment.models.families import Family

_VISIBLE = (*range(33, 127), *range(161, 173), *range(174, 256))
# Byte-level tokenizers spell each byte as one visible character.
_CHARACTERS = {byte: chr(byte) for byte in _VISIBLE} | {
    byte: chr(256 + at) for at, byte in enumerate(byte for byte in range(256) if byte not in _VISIBLE)
}
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
_FLAGS = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
_TEMPLATE = (
    "{%- for tool in tools or [] %}{{ 'Tool: ' + tool.function.name + '\\n' }}{% endfor %}"
    "{%- for message in messages %}{{ BEFORE.replace('ROLE', message.role) }}"
    "{%- if message.content is string %}{{ message.content }}"
    "{%- else %}{% for part in message.content or [] %}"
    "{%- if 'image' in part.type %}{{ IMAGE }}{% elif 'audio' in part.type %}{{ AUDIO }}"
    "{%- elif 'video' in part.type %}{{ VIDEO }}{% else %}{{ part.text }}{% endif %}{% endfor %}{% endif %}"
    "{{- AFTER }}{% endfor %}"
    "{%- if add_generation_prompt %}{{ BEFORE.replace('ROLE', 'assistant') }}{% endif %}"
)
_ROW_MULTIPLE = 64


def _spelled(data: bytes) -> str:
    return "".join(_CHARACTERS[byte] for byte in data)


@dataclass
class Vocabulary:
    tokenizer: dict[str, Any]
    """tokenizer.json"""
    settings: dict[str, Any]
    """tokenizer_config.json"""

    @classmethod
    def of_family(cls, family: Family) -> Self:
        tokens, merges = [*_CHARACTERS.values()], []
        for word in (_spelled(word.encode()) for word in tiny.VOCABULARY if word.startswith(" ")):
            for end in range(2, len(word) + 1):
                if word[:end] not in tokens:
                    tokens.append(word[:end])
                    merges.append(f"{word[: end - 1]} {word[end - 1]}")
        # RoBERTa counts positions from its pad token, so that must be the second.
        first = [family.roles[role] for role in ("bos", "pad") if family.wraps_text]
        special = [*dict.fromkeys([*first, *family.roles.values(), *family.special])]
        added = [*special, *dict.fromkeys(family.tags)]
        added += [f"<|spare_{at}|>" for at in range(-(len(tokens) + len(added)) % _ROW_MULTIPLE)]
        numbers = {token: at for at, token in enumerate([*added, *tokens])}
        tokenizer: dict[str, Any] = {
            "version": "1.0",
            "added_tokens": [
                {"id": at, "content": token, "special": token not in family.tags, **_FLAGS}
                for at, token in enumerate(added)
            ],
            "normalizer": None,
            "pre_tokenizer": _BYTE_LEVEL,
            "post_processor": None,
            "decoder": _BYTE_LEVEL,
            "model": {"type": "BPE", "vocab": numbers, "merges": merges},
        }
        if family.wraps_text:
            opener, closer = ([family.roles[role], numbers[family.roles[role]]] for role in ("bos", "eos"))
            tokenizer["post_processor"] = {"type": "BertProcessing", "cls": opener, "sep": closer}
        texts = {"BEFORE": family.turn[0], "AFTER": family.turn[1]}
        texts |= {"IMAGE": family.image, "AUDIO": family.audio, "VIDEO": family.video}
        template = _TEMPLATE
        if family.image or family.audio:  # Only by a plain loop does vLLM see that it takes a list of parts.
            template = template.replace("else %}{% for", "elif message.content %}{% for")
            template = template.replace("message.content or []", "message.content")
        for name, text in texts.items():
            template = template.replace(name, json.dumps(text, ensure_ascii=False))
        named = {f"{role}_token": token for role, token in family.roles.items()}
        settings = {
            "tokenizer_class": family.tokenizer_class,
            **named,
            "clean_up_tokenization_spaces": False,
            "model_input_names": [
                "input_ids",
                *["token_type_ids"] * family.has_token_types,
                "attention_mask",
            ],
            "chat_template": template,
        }
        if extra := {
            key: token for key, token in named.items() if key[:3] not in ("unk", "bos", "eos", "pad")
        }:
            settings["extra_special_tokens"] = extra
        return cls(tokenizer, settings)

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(
            *(
                json.loads((folder / name).read_bytes())
                for name in ("tokenizer.json", "tokenizer_config.json")
            )
        )

    def write(self, folder: Path) -> None:
        for name, content in (("tokenizer.json", self.tokenizer), ("tokenizer_config.json", self.settings)):
            (folder / name).write_text(json.dumps(content, ensure_ascii=False) + "\n", encoding="utf-8")
        if self.settings.get("tokenizer_class") == "WhisperTokenizer":  # Its processor loads the slow one.
            model = self.tokenizer["model"]
            merges = (pair if isinstance(pair, str) else " ".join(pair) for pair in model["merges"])
            (folder / "vocab.json").write_text(json.dumps(model["vocab"]) + "\n")
            (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *merges, ""]), encoding="utf-8")

    @property
    def added(self) -> dict[str, int]:
        return {token["content"]: token["id"] for token in self.tokenizer["added_tokens"]}

    @property
    def size(self) -> int:
        own = self.tokenizer["model"]["vocab"]
        return 1 + max([*self.added.values(), *(own.values() if isinstance(own, dict) else [len(own) - 1])])

    @property
    def end(self) -> int:
        token = self.settings["eos_token"]
        return self.added[token["content"] if isinstance(token, dict) else token]

    def not_plain_text(self) -> set[int]:
        """The added tokens, control characters, and bytes that are only part of a character."""
        own = self.tokenizer["model"]["vocab"]
        if "ByteLevel" not in json.dumps(self.tokenizer["decoder"]):
            return set(self.added.values())
        plain = set(_spelled(bytes([10, *range(32, 127)])))
        return {*self.added.values(), *(at for token, at in own.items() if not plain.issuperset(token))}

    def add_said(self, pieces: Sequence[str]) -> list[int]:
        """Give a token for each piece. No prompt can end in one of them, unless it is a tag.

        A text can be in the vocabulary only once, so a piece that is there already is joined to the next.
        """
        model = self.tokenizer["model"]
        if model["type"] != "BPE":
            raise ValueError("`says` needs a BPE tokenizer. Leave out +tokenizer")
        model["vocab"] |= self.added
        said: list[int] = []
        for is_tag, run in itertools.groupby(self._with_whole_tags(pieces), self.added.__contains__):
            texts = [*run]
            said += [self.added[tag] for tag in texts] if is_tag else self._add_text(texts)
        if len({*said, self.end}) <= len(said):
            raise ValueError("`says` has one of the tokenizer's tags twice, or its end. Leave that out")
        return said

    def _with_whole_tags(self, pieces: Sequence[str]) -> list[str]:
        added, joined, at = self.added, [], 0
        while at < len(pieces):
            length = next((size for size in range(16, 1, -1) if "".join(pieces[at : at + size]) in added), 1)
            joined.append("".join(pieces[at : at + length]))
            at += length
        return joined

    def _add_text(self, pieces: Sequence[str]) -> list[int]:
        numbers, first = self.tokenizer["model"]["vocab"], self.size
        is_byte_level = "ByteLevel" in json.dumps(self.tokenizer["decoder"])
        chosen: dict[str, bytes] = {}

        def free_spelling(data: bytes) -> str | None:
            # A decoder leaves a token as it is if that has a blank, so such a text has two spellings.
            text = data.decode(errors="replace")
            spellings = [_spelled(data) if is_byte_level else text.replace(" ", "▁")]
            spellings += [text] * (text.encode() == data and text.split() != [text])
            return next((item for item in spellings if item not in numbers and item not in chosen), None)

        waiting = b""
        for piece in pieces:
            is_byte = len(piece) == 6 and piece.startswith("<0x")
            waiting += bytes.fromhex(piece[3:5]) if is_byte else piece.encode()
            if spelling := free_spelling(waiting):
                chosen[spelling], waiting = waiting, b""
        while waiting and chosen:
            waiting = chosen.popitem()[1] + waiting
            if spelling := free_spelling(waiting):
                chosen[spelling], waiting = waiting, b""
        if waiting:
            raise ValueError(
                f"`says` has {waiting.decode(errors='replace')!r} with no other text beside it. Lengthen it"
            )
        numbers |= {spelling: first + at for at, spelling in enumerate(chosen)}
        return [numbers[spelling] for spelling in chosen]
