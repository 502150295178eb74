"""The cache of environments, sources and generated models, shared by all harness processes of a user."""
