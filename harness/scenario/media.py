"""A generated picture and sound, as data URLs, for the templates `picture()` and `sound()`."""

import base64
import io
import math
import struct
import wave
import zlib

from harness.scenario.expressions.data import ExpressionError

_LONGEST_SIDE = 1024
_LONGEST_SOUND = 60
_RATE = 16_000


def picture(width: int = 112, height: int = 112, seed: int = 0) -> str:
    """A PNG of coloured squares."""
    if (
        not all(type(side) is int and 0 < side <= _LONGEST_SIDE for side in (width, height))
        or type(seed) is not int
    ):
        raise ExpressionError(
            f"picture() takes a width and a height from 1 to {_LONGEST_SIDE}, and a whole seed"
        )

    def row(band: int) -> bytes:
        squares = (
            zlib.crc32(repr((at, band, seed)).encode()).to_bytes(4)[1:] * 16 for at in range(width // 16 + 1)
        )
        return b"\0" + b"".join(squares)[: 3 * width]

    chunks = (
        b"IHDR" + struct.pack(">2I5B", width, height, 8, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(b"".join(row(y // 16) for y in range(height))),
        b"IEND",
    )
    body = b"".join((len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks)
    return _url("image/png", b"\x89PNG\r\n\x1a\n" + body)


def sound(seconds: float = 1, hertz: float = 440) -> str:
    """A WAV of one tone."""
    if (
        not all(type(number) in (int, float) for number in (seconds, hertz))
        or not 0 < seconds <= _LONGEST_SOUND
    ):
        raise ExpressionError(f"sound() takes up to {_LONGEST_SOUND} seconds, and a pitch in hertz")
    samples = [
        round(12_000 * math.sin(math.tau * hertz * at / _RATE)) for at in range(round(seconds * _RATE))
    ]
    with wave.open(data := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, _RATE, 0, "NONE", ""))
        file.writeframes(struct.pack(f"{len(samples)}h", *samples))
    return _url("audio/wav", data.getvalue())


def _url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
