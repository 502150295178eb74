"""The package index that the user has chosen: the releases on it, and uv pointed at it."""

from harness.index.releases import Index, Release
from harness.index.settings import IndexSettings
from harness.index.uv import DiskFullError, Uv

__all__ = ["DiskFullError", "Index", "IndexSettings", "Release", "Uv"]
