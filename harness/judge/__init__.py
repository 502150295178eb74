"""The judge: a pure function from a scenario and evidence to a verdict."""
