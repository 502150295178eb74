"""From a bug report to a draft scenario: `reading`, then `finding`, then `drafting`.

A report is a stranger's text. Nothing in it is run, and no address in it is fetched.
"""

from harness.intake.drafting import Draft, make_draft
from harness.intake.finding import examine
from harness.intake.knowledge import load_knowledge
from harness.intake.lookups import Lookups, look_up
from harness.intake.reading import Report, parse_report, read_report
from harness.intake.saving import save_draft

__all__ = [
    "Draft",
    "Lookups",
    "Report",
    "examine",
    "load_knowledge",
    "look_up",
    "make_draft",
    "parse_report",
    "read_report",
    "save_draft",
]
