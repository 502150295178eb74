"""Repro Matrix: rerun bug reports on pinned engine releases."""
