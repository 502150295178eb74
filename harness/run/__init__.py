"""Choosing cells and running them. Every way of running a cell goes through `run_cell`."""

from harness.run.bench import Bench
from harness.run.cell import Cell
from harness.run.resume import Earlier
from harness.run.runner import run_cell
from harness.run.schedule import run_cells
from harness.run.selection import Selection, select_cells

__all__ = ["Bench", "Cell", "Earlier", "Selection", "run_cell", "run_cells", "select_cells"]
