"""Stand-ins for everything outside the machine, so that no test needs the network."""

from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
DATA = REPOSITORY / "tests" / "data"
