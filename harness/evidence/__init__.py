"""Evidence: what one attempt was seen to do. The judge needs nothing else besides the scenario."""

from harness.evidence.logs import Log, plain_text
from harness.evidence.model import Evidence, Fault, Response, StepRecord

__all__ = ["Evidence", "Fault", "Log", "Response", "StepRecord", "plain_text"]
