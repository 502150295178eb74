"""The cache of environments, sources and generated models, shared by all harness processes of a user."""

from harness.cache.budget import budget_from_environment
from harness.cache.store import Cache

__all__ = ["Cache", "budget_from_environment"]
