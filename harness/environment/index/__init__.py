"""The package index that the user has chosen: the releases on it, and uv pointed at it."""
