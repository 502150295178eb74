"""Models: from the Hub, from a folder, or generated. All are on disk before the sandbox starts."""

from harness.models.store import Model, Models, check_model

__all__ = ["Model", "Models", "check_model"]
