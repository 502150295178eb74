"""Results: one folder for each cell, which is whole at every moment."""
