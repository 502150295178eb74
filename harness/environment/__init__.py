"""From a target to a lock, and from a lock to an installed environment."""
