"""Notice, while the logs grow, that a symptom holds already. It only stops the cell; the judge decides."""

import codecs
from collections import defaultdict

from harness.judge.evidence import by_lines, plain_text
from harness.patience import OutOfPatience, find
from harness.scenario.format import Symptom
from harness.tracebacks.model import Traceback
from harness.tracebacks.scanner import Scanner

_WINDOW = 256_000  # How far back a pattern is followed live. The judge reads the whole log.


class _Log:
    def __init__(self) -> None:
        self.decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self.scanner = Scanner()
        self.recent = ""
        self.from_start = True
        self.examined_at_rest = True


class SymptomWatch:
    def __init__(self, symptom: Symptom) -> None:
        self._symptom = symptom
        self._logs: dict[str, _Log] = defaultdict(_Log)
        self._can_stop = symptom.shows_in_logs and not symptom.when
        self._lacks_traceback = symptom.names_traceback
        self._lacks_pattern = symptom.log is not None

    @property
    def holds(self) -> bool:
        return self._can_stop and not self._lacks_traceback and not self._lacks_pattern

    def feed(self, step: str, data: bytes) -> None:
        """Take what a step's log has gained since the last call. Empty data says that it is at rest."""
        if not self._can_stop:
            return
        log = self._logs[step]
        if data:
            text = log.decoder.decode(data)
            log.examined_at_rest = False
            log.recent += text
            if self._lacks_traceback:
                self._examine(log.scanner.feed(text))
            self._search(log, log.recent.rfind("\n") + 1)  # A line that is still being written could mislead.
            if len(log.recent) > _WINDOW:
                log.recent, log.from_start = log.recent[-_WINDOW:], False
        elif not log.examined_at_rest:
            log.examined_at_rest = True
            self._examine(log.scanner.peek())
            self._search(log, len(log.recent))

    def _examine(self, tracebacks: list[Traceback]) -> None:
        symptom = self._symptom
        if any(item.matches(symptom.exception, symptom.message, symptom.function) for item in tracebacks):
            self._lacks_traceback = False

    def _search(self, log: _Log, end: int) -> None:
        pattern = self._symptom.log
        if not (self._lacks_pattern and pattern and end):
            return
        try:
            # Starting at 1 keeps ^ and \A from matching where the window happens to begin.
            self._lacks_pattern = not find(
                pattern, by_lines(plain_text(log.recent[:end])), not log.from_start
            )
        except OutOfPatience:  # The judge will say so.
            self._can_stop = False
