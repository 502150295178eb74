"""Keep tokens and index credentials out of everything that is shown or stored."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Self
from urllib.parse import quote, unquote

_SECRET_VARIABLE = re.compile(r"HF_TOKEN|HUGGING_FACE_HUB_TOKEN|UV_INDEX_\w+_PASSWORD|UV_PUBLISH_TOKEN")
_USER_INFO = re.compile(rb"(?<=://)[^\s/\"'\\]{1,4096}(?=@)")  # As for pip, up to the last @.
# A shorter value would match ordinary text. Within a URL it is masked all the same.
_SHORTEST_SECRET = 6
# A token may stand alone, in the user's place. Something shorter there is a name, as in ssh://ascend@host.
_SHORTEST_LONE_TOKEN = 12
_STRAY_BYTE = re.compile("[\udc80-\udcff]")


def readable(text: str) -> str:
    """Spell out the bytes of a file's name that are not UTF-8, which no JSON or page can hold."""
    return text if text.isascii() else _STRAY_BYTE.sub(lambda byte: f"\\x{ord(byte[0]) & 0xFF:02x}", text)


@dataclass(frozen=True)
class Redactor:
    """Masks secrets with as many stars as they have bytes, so that offsets into a log stay valid."""

    secrets: tuple[bytes, ...] = ()

    @classmethod
    def for_user(cls, urls: Iterable[str] = (), environ: Mapping[str, str] = os.environ) -> Self:
        """Collect the secrets in the user's variables, and in `urls` from their settings files."""
        found = {value.strip() for name, value in environ.items() if _SECRET_VARIABLE.fullmatch(name)}
        for text in (*urls, *environ.values()):
            for user_info in _USER_INFO.findall(os.fsencode(text)):
                user, _, password = os.fsdecode(user_info).partition(":")
                if password or len(user) >= _SHORTEST_LONE_TOKEN:
                    found.add(password or user)
        return cls().knowing(found)

    def knowing(self, found: Iterable[str]) -> Self:
        """One that masks these values too."""
        spellings = {os.fsencode(form) for value in found for form in (value, unquote(value))}
        spellings |= {quote(form, safe="").encode() for form in spellings}
        kept = {form for form in spellings if len(form) >= _SHORTEST_SECRET}
        return type(self)(tuple(sorted(kept.union(self.secrets), key=len, reverse=True)))

    def raw(self, data: bytes) -> bytes:
        for secret in self.secrets:
            data = data.replace(secret, b"*" * len(secret))
        return _USER_INFO.sub(lambda match: b"*" * len(match[0]), data)

    def text(self, text: str) -> str:
        masked = self.raw(readable(text).encode(errors="replace")).decode(errors="replace")
        return text if masked == text else masked  # A long answer is then held once.

    def value(self, value: object, keep: Collection[str] = ()) -> object:
        """Mask every string within JSON data, but for its keys and what lies at the dotted paths in `keep`.

        Those are our own words. A password such as "ascend" must not make a stored record unreadable.
        """
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, Mapping):
            return {
                key: item if key in keep else self.value(item, _below(key, keep))
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.value(item, keep) for item in value]
        return value


def _below(key: str, paths: Iterable[str]) -> list[str]:
    return [path.removeprefix(f"{key}.") for path in paths if path.startswith(f"{key}.")]
