"""What this machine has, and sharing it between harness processes."""

from harness.hardware.devices import VISIBILITY_VARIABLES, Device, Inventory
from harness.hardware.leases import Leases
from harness.hardware.machine import Machine, MachineFacts

__all__ = ["VISIBILITY_VARIABLES", "Device", "Inventory", "Leases", "Machine", "MachineFacts"]
