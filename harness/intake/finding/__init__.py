"""Find what a report says. Everything here is pure, and takes time in proportion to the text."""
