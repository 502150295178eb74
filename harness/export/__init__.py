"""A cell for people who do not have the harness: as commands to type, or as a folder to build and run."""
