"""Find what a report says. Everything here is pure, and takes time in proportion to the text."""

from harness.intake.finding.findings import Findings, examine

__all__ = ["Findings", "examine"]
