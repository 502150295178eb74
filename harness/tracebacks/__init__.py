"""Finds Python tracebacks in logs as engines write them: prefixed, coloured and interleaved."""

from harness.tracebacks.model import Frame, Traceback
from harness.tracebacks.scanner import Scanner, find_tracebacks

__all__ = ["Frame", "Scanner", "Traceback", "find_tracebacks"]
