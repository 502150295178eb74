"""Turn findings into the files of a scenario. Everything here is pure."""

from harness.intake.drafting.draft import Draft, make_draft

__all__ = ["Draft", "make_draft"]
