"""From a target to a lock, and from a lock to an installed environment."""

from harness.environment.lock import Lock
from harness.environment.locks import Locks
from harness.environment.recipes import Recipes
from harness.environment.request import LockRequest
from harness.environment.sources import Sources

__all__ = ["Lock", "LockRequest", "Locks", "Recipes", "Sources"]
