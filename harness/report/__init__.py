"""The report: results arranged as a matrix, and written as a static site, Markdown, JSON or JUnit."""
