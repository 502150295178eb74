"""Scenarios: their format, finding and checking them, and rendering them into plans."""
