"""Backends. One builds an environment and runs the driver in it, and does nothing else."""

from harness.backends.base import Backend, Driver, Job, Runtime
from harness.backends.venv import VenvBackend

__all__ = ["Backend", "Driver", "Job", "Runtime", "VenvBackend"]
