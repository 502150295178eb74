"""Models: from the Hub, from a folder, or generated. All are on disk before the sandbox starts."""
