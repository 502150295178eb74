"""Finds Python tracebacks in logs as engines write them: prefixed, coloured and interleaved."""
