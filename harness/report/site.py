"""Write the site: the matrix, and a page for each cell in it."""

import re
from pathlib import Path

import jinja2

from harness.digests import digest_files, digest_value
from harness.evidence import plain_text
from harness.files import write_whole
from harness.report.matrix import arrange
from harness.results import StoredResult
from harness.results.model import attempt_folder
from harness.results.reading import Reading

_HERE = Path(__file__).parent
_LOG_ENDS = 50_000
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")


def build_site(reading: Reading, out: Path) -> Path:
    """Give the path of the first page."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    design = digest_files(_HERE, [*_HERE.glob("*.py"), *_HERE.glob("templates/*")])

    def page_of(stored: StoredResult) -> str:
        return f"cells/{digest_value([design, stored.result.model_dump_json()])}.html"

    tables = arrange(reading.results)
    for stored in (stored for table in tables for row in table.rows for stored in row.cells.values()):
        # Results never change, so a page of this name is up to date, and a run pays only for its own cells.
        if not (page := out / page_of(stored)).exists():
            write_whole(
                page, templates.get_template("cell.html").render(result=stored.result, logs=_logs(stored))
            )
    index = out / "index.html"
    write_whole(
        index,
        templates.get_template("index.html").render(
            tables=tables, left_out=reading.left_out, page_of=page_of
        ),
    )
    return index


def _logs(stored: StoredResult) -> dict[str, str]:
    number = stored.result.deciding_number
    if stored.folder is None or number is None:
        return {}
    return {
        file.stem: _both_ends(file) for file in sorted(attempt_folder(stored.folder, number).glob("*.log"))
    }


def _both_ends(log: Path) -> str:
    with log.open("rb") as stream:
        data = stream.read(_LOG_ENDS)
        if (skipped := log.stat().st_size - 2 * _LOG_ENDS) > 0:
            stream.seek(skipped, 1)
            data += f"\n[{skipped} bytes left out: the whole log is in the result's folder]\n".encode()
        data += stream.read()
    return _CONTROL_CHARACTERS.sub("", plain_text(data.decode(errors="replace")).replace("\r", "\n"))
