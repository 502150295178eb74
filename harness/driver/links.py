"""The links between the first host's driver and each other's. They carry its questions and, where the cell
has a network of its own, that network's frames. The first host is the switch.
"""

from __future__ import annotations

import collections
import functools
import json
import socket
import struct
import threading
from contextlib import suppress

from .network import number_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

PATIENCE = 60
"""The seconds after which a silent host counts as lost."""
_HEADER = struct.Struct("!?Q")  # Whether it is a frame, and its size.
_MOST_LINKS = 1024
_LARGEST_FRAME = 1 << 17


def take_connections(path: str) -> list[socket.socket]:
    """The harness has made them, and hands them over through this socket."""
    connections = []
    with socket.socket(socket.AF_UNIX) as harness:
        harness.connect(path)
        while descriptors := socket.recv_fds(harness, 1, _MOST_LINKS)[1]:
            connections += [socket.socket(fileno=descriptor) for descriptor in descriptors]
    for connection in connections:
        connection.set_inheritable(False)
        connection.setblocking(True)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", PATIENCE, 0))
    return connections


class Link:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._sending = threading.Lock()
        self.messages: collections.deque[Any] = collections.deque()
        self.is_broken = False

    def send(self, message: object) -> None:
        self._send(False, json.dumps(message).encode())

    def ring(self) -> None:
        """Wake the other side, with no message."""
        self._send(False, b"")

    def send_frame(self, frame: bytes) -> None:
        self._send(True, frame)

    def read(self, on_frame: Callable[[bytes], None], wake: Callable[[], None]) -> None:
        """Lasts as long as the link."""
        with suppress(OSError, ValueError, struct.error), self._connection.makefile("rb") as stream:
            while True:
                is_frame, size = _HEADER.unpack(stream.read(_HEADER.size))
                if is_frame:
                    on_frame(stream.read(size))
                    continue
                if size:
                    self.messages.append(json.loads(stream.read(size)))
                wake()
        self.is_broken = True
        wake()

    def _send(self, is_frame: bool, data: bytes) -> None:
        with self._sending:
            try:
                if not self.is_broken:
                    self._connection.sendall(_HEADER.pack(is_frame, len(data)) + data)
            except OSError:
                self.is_broken = True


def open_links(
    number: int, connections: list[socket.socket], wire: socket.socket | None, wake: Callable[[], None]
) -> list[Link]:
    """Start their threads. So a confined driver must have given up its privileges, which go by thread."""
    links = [Link(connection) for connection in connections]

    def deliver(frame: bytes) -> None:
        with suppress(OSError):  # As on any network, a frame may be dropped.
            if wire:
                wire.send(frame)

    def switch(source: int, frame: bytes) -> None:
        wanted = number_of(frame)
        for port, send in enumerate(ports):
            if port != source and (number or wanted in (None, port)):
                send(frame)

    def listen(wire: socket.socket) -> None:
        while True:
            with suppress(OSError):
                switch(0, wire.recv(_LARGEST_FRAME))

    ports = [deliver, *(link.send_frame for link in links)]
    for source, link in enumerate(links, 1):
        on_frame = functools.partial(switch, source)
        threading.Thread(target=link.read, args=(on_frame, wake), daemon=True).start()
    if wire:
        threading.Thread(target=listen, args=(wire,), daemon=True).start()
    return links
