"""Expressions over evidence, and `{{ }}` templates: Jinja's syntax, with missing data as a third value."""
