"""One night: choose cells for a time budget, run them, bisect the regressions, and sum up."""
