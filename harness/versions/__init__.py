"""Targets, and ranges of versions."""

from harness.versions.origin import Origin
from harness.versions.ranges import Range, RangeField, any_matches
from harness.versions.target import Pin, Target, TargetField

__all__ = ["Origin", "Pin", "Range", "RangeField", "Target", "TargetField", "any_matches"]
