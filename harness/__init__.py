"""Repro Matrix: rerun bug reports on pinned engine releases."""

__version__ = "0.1.0"
