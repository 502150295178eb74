"""Choosing cells and running them. Every way of running a cell goes through `run_cell`."""
