"""How long work tells the user what it is doing. Only `cli` prints; this base class says nothing."""

from collections.abc import Iterator
from contextlib import contextmanager


class Progress:
    def note(self, text: str) -> None:
        """Say something that stays on the screen."""

    def warn(self, text: str) -> None:
        """Say something that the user may have to act on."""

    def detail(self, text: str) -> None:
        """Say where the present task stands. The next detail replaces this one."""

    @contextmanager
    def cell(self, tag: str, title: str | None) -> Iterator[None]:
        """Mark what this thread says as one cell's. With no title, it is work in the background."""
        yield

    @contextmanager
    def task(self, title: str) -> Iterator[None]:
        """Mark a piece of work that may take a while."""
        yield


def format_bytes(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
