"""Backends. One builds an environment and runs the driver in it, and does nothing else."""

from harness.backends.base import Driver, ImageFacts, Job, Runtime
from harness.backends.venv import VenvBackend

__all__ = ["Driver", "ImageFacts", "Job", "Runtime", "VenvBackend"]
