"""The `request` step. It ends as one of the watch's chores, so it may outlast the steps that follow it."""

from __future__ import annotations

import math
import os
import time

from .client import Batch
from .privileges import open_as_step

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .watch import Step, Watch

_FILE_CLOCK = 5  # CLOCK_REALTIME_COARSE, which gives files their times.
_STARTED = time.clock_gettime(_FILE_CLOCK)
_LARGEST_KEPT_BODY = 10_000_000


class Request:
    def __init__(self, watch: Watch, step: Step) -> None:
        self._watch = watch
        self._step = step
        self._deadline = watch.now() + step["timeout"]
        self._has_ended = False
        watch.processes.lift_file_limit()
        self._batch = Batch(
            step["port"],
            step["path"],
            watch.processes.wake,
            self._body(),
            step["headers"],
            step["count"] or 1,
            step["concurrency"],
            step["leave_after"],
        )
        watch.chores.append(self._tend)

    def wait_until_sent(self) -> None:
        self._watch.wait_for(lambda: self._has_ended or self._batch.is_under_way, math.inf)

    def wait(self) -> None:
        self._watch.wait_for(lambda: self._has_ended, math.inf)

    def abandon(self) -> None:
        """End it with no record, if it is still going."""
        if not self._has_ended:
            self._end()
            self._batch.hang_up()

    def _body(self) -> bytes | None:
        step = self._step
        if not step["body"]:
            return None if step["payload"] is None else str(step["payload"]).encode()
        try:
            with open(step["body"], "rb", opener=open_as_step) as stream:
                body = stream.read()
                # An older file is stored with the scenario, or is private.
                if os.fstat(stream.fileno()).st_mtime >= _STARTED and len(body) <= _LARGEST_KEPT_BODY:
                    self._watch.events.step(step["id"], written_body=body.decode(errors="replace"))
                return body
        except OSError as error:
            self._watch.fail(
                f"The body of {step['id']!r} cannot be read: {error}. Check the step that writes it."
            )

    def _tend(self) -> None:
        watch, step, batch = self._watch, self._step, self._batch
        is_done, now = batch.done, time.monotonic()
        if batch.shortage:
            self.abandon()
            watch.fail(
                f"The step {step['id']!r} is more than the driver can take: {batch.shortage}. "
                "Ask for less, or send the requests from a script."
            )
        if not is_done and watch.now() < self._deadline:
            return
        self._end()
        responses = batch.records()
        watch.events.step(step["id"], responses=responses, ended=now)
        watch.last_action = now
        watch.saw_trouble = watch.saw_trouble or any(map(_is_trouble, responses))
        if not is_done:
            watch.note_hang(step)  # First: hanging up may free the server.
            batch.hang_up()

    def _end(self) -> None:
        self._has_ended = True
        self._watch.chores.remove(self._tend)


def _is_trouble(response: dict[str, object]) -> bool:
    status = response["status"]
    if not isinstance(status, int) or status >= 400 or response["problem"] or response["timed_out"]:
        return True
    return "event-stream" in str(response["content_type"]) and '"error"' in str(response["text"])[-2000:]
