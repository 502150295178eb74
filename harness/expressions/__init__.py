"""Expressions over evidence, and `{{ }}` templates: Jinja's syntax, with missing data as a third value."""

from harness.expressions.data import MISSING, UNKNOWN, LazyList, Lines
from harness.expressions.errors import ExpressionError
from harness.expressions.expression import Expression, Outcome
from harness.expressions.patience import OutOfPatience, find, patience, tick
from harness.expressions.shapes import Shape
from harness.expressions.templates import render, render_text, template_references

__all__ = [
    "MISSING",
    "UNKNOWN",
    "Expression",
    "ExpressionError",
    "LazyList",
    "Lines",
    "OutOfPatience",
    "Outcome",
    "Shape",
    "find",
    "patience",
    "render",
    "render_text",
    "template_references",
    "tick",
]
