"""Give a large build a start on every core.

Helpers only write pages ahead. The build itself then finds those up to date, and meets any failure again.
"""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import TypeVar

T = TypeVar("T")

_MOST_HELPERS = 8


def write_ahead(items: Sequence[T], make_writer: Callable[[int], Callable[[T], None]]) -> None:
    """Share out the items among processes. `make_writer` gets each one's number, from 1."""
    import multiprocessing  # Most builds are small, and do not pay for it.

    count = min(len(os.sched_getaffinity(0)), _MOST_HELPERS, len(items))
    if count < 2 or threading.active_count() > 1:  # A fork would inherit another thread's locks, held.
        return
    parent = os.getpid()

    def write_share(number: int) -> None:
        with suppress(Exception, KeyboardInterrupt):
            write = make_writer(number + 1)
            for item in items[number::count]:
                if os.getppid() == parent:
                    write(item)

    context = multiprocessing.get_context("fork")
    helpers = [context.Process(target=write_share, args=[number]) for number in range(count)]
    with ExitStack() as started, suppress(OSError):
        for helper in helpers:
            helper.start()
            started.callback(helper.join)
            started.callback(helper.kill)
        for helper in helpers:
            helper.join()
