"""The `request` step. It ends as one of the watch's chores, so it may outlast the steps that follow it."""

from __future__ import annotations

import math
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .watch import Step, Watch


class Request:
    def __init__(self, watch: Watch, step: Step) -> None:
        self._watch = watch
        self._step = step
        self._host = watch.hosts[step["host"]]
        self._deadline = watch.now() + step["timeout"]
        self._has_ended = False
        try:
            self._batch, written = self._host.send(step["id"])
        except OSError as error:
            watch.fail(f"The body of {step['id']!r} cannot be read: {error}. Check the step that writes it.")
        if written is not None:
            watch.events.step(step["id"], written_body=written)
        watch.chores.append(self._tend)

    def wait_until_sent(self) -> None:
        self._watch.wait_for(
            lambda: self._has_ended or self._host.progress(self._batch)["under_way"], math.inf
        )

    def wait(self) -> None:
        self._watch.wait_for(lambda: self._has_ended, math.inf)

    def abandon(self) -> None:
        """End it with no record, if it is still going."""
        if not self._has_ended:
            self._end()
            self._host.hang_up(self._batch)

    def _tend(self) -> None:
        watch, step = self._watch, self._step
        progress, now = self._host.progress(self._batch), time.monotonic()
        if progress["shortage"]:
            self.abandon()
            watch.fail(
                f"The step {step['id']!r} is more than the driver can take: {progress['shortage']}. "
                "Ask for less, or send the requests from a script."
            )
        if not progress["done"] and watch.now() < self._deadline:
            return
        self._end()
        responses = self._host.records(self._batch)
        watch.events.step(step["id"], responses=responses, ended=now)
        watch.last_action = now
        watch.saw_trouble = watch.saw_trouble or any(map(_is_trouble, responses))
        if not progress["done"]:
            watch.note_hang(step)  # First: hanging up may free the server.
        self._host.hang_up(self._batch)

    def _end(self) -> None:
        self._has_ended = True
        self._watch.chores.remove(self._tend)


def _is_trouble(response: dict[str, object]) -> bool:
    status = response["status"]
    if not isinstance(status, int) or status >= 400 or response["problem"] or response["timed_out"]:
        return True
    return "event-stream" in str(response["content_type"]) and '"error"' in str(response["text"])[-2000:]
