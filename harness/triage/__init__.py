"""From a report to a comment for its thread: `stages` runs what is needed, and `comment` words it."""
