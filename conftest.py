"""Makes `pytest scenarios/` work in a checkout that is not installed, where no entry point does."""

pytest_plugins = ["harness.plugin"]
