"""What this machine has, and sharing it between harness processes."""

from harness.hardware.leases import lease_host
from harness.hardware.machine import VISIBILITY_VARIABLES, MachineFacts, why_not_held

__all__ = ["VISIBILITY_VARIABLES", "MachineFacts", "lease_host", "why_not_held"]
