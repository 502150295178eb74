"""The matrix as one document: Markdown, JSON or JUnit."""

from collections.abc import Callable
from typing import NamedTuple

from harness.report.formats.json import as_json
from harness.report.formats.junit import as_junit
from harness.report.formats.markdown import as_markdown
from harness.report.matrix import Matrix


class Format(NamedTuple):
    file_name: str
    write: Callable[[Matrix, str | None], str]
    """Takes the address of the published site, with its last slash, if there is one."""


FORMATS = {
    "markdown": Format("matrix.md", as_markdown),
    "json": Format("matrix.json", as_json),
    "junit": Format("junit.xml", as_junit),
}
