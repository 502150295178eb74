"""Run cells on the nodes of a Ray cluster."""
