"""Carry a folder between hosts in parcels of bounded size, so that a huge log never sits in memory."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

_SIZE = 4_000_000


@dataclass(frozen=True)
class Piece:
    name: str
    data: bytes | None
    """The next part of a file, or None for a folder."""
    executable: bool = False


@dataclass(frozen=True)
class Parcel:
    pieces: tuple[Piece, ...]

    def unpack(self, root: Path) -> None:
        """Parcels are unpacked in the order in which they were packed."""
        for piece in self.pieces:
            name = PurePosixPath(piece.name)
            if name.is_absolute() or ".." in name.parts:
                raise ValueError(f"{piece.name!r} lies outside its folder")
            if piece.data is None:
                (root / name).mkdir(parents=True, exist_ok=True)
                continue
            with (root / name).open("ab") as stream:
                stream.write(piece.data)
            if piece.executable:
                (root / name).chmod(0o755)


def pack(root: Path) -> Iterator[Parcel]:
    """What a link leads to is packed in its place."""
    pieces: list[Piece] = []
    size = 0
    for piece in _pieces(root):
        pieces.append(piece)
        size += len(piece.name) + len(piece.data or b"")
        if size >= _SIZE:
            yield Parcel(tuple(pieces))
            pieces, size = [], 0
    if pieces:
        yield Parcel(tuple(pieces))


def unpack(parcels: Iterable[Parcel], root: Path) -> Path:
    root.mkdir(parents=True, exist_ok=True)
    for parcel in parcels:
        parcel.unpack(root)
    return root


def _pieces(root: Path) -> Iterator[Piece]:
    for parent, _, names in os.walk(root, followlinks=True):
        folder = Path(parent).relative_to(root)
        yield Piece(str(folder), None)
        for file in (Path(parent, name) for name in sorted(names)):
            name, executable = str(folder / file.name), os.access(file, os.X_OK)
            with file.open("rb") as stream:
                yield Piece(name, stream.read(_SIZE), executable)
                while data := stream.read(_SIZE):
                    yield Piece(name, data, executable)
