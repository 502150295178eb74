"""Evidence: what one attempt was seen to do. The judge needs nothing else besides the scenario."""

from harness.evidence.model import Evidence, Fault, Response, StepRecord, plain_text

__all__ = ["Evidence", "Fault", "Response", "StepRecord", "plain_text"]
