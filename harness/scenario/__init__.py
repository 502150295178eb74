"""Scenarios: their format, finding and checking them, and rendering them into plans."""

from harness.catalog import find_folders
from harness.scenario.format import Hardware, Scenario, Symptom
from harness.scenario.loading import load_scenario
from harness.scenario.plan import Plan
from harness.scenario.planning import Facts, installed_among, make_plan

__all__ = [
    "Facts",
    "Hardware",
    "Plan",
    "Scenario",
    "Symptom",
    "find_folders",
    "installed_among",
    "load_scenario",
    "make_plan",
]
