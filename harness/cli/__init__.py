"""The `repro` command. Nothing outside this package prints or exits."""
