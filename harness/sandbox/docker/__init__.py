"""The Docker backend. Importing its modules loads the SDK, so only cells that use it do."""
