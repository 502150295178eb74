"""Where a cell runs: the venv and Docker backends, and the devices that they are given."""
