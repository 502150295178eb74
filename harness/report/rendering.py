"""The templates, and the digest that makes every page out of date when the report's own code changes."""

import functools
import hashlib
import json
from contextlib import suppress
from pathlib import Path

import jinja2
from jinja2.bccache import Bucket
from markupsafe import Markup

import harness
from harness.report import plots, text
from harness.report.cells import COMPARED_RUNS, STALE_AFTER
from harness.report.columns import short_hashes
from harness.report.folder import mark
from harness.report.news import NEWS_NOUNS

HERE = Path(__file__).parent


class _CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """Compiling takes half a second. As with Python's own bytecode, a read-only install goes without."""

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


def key_of(*shown: object) -> str:
    """Digest values whose repr says all that they hold."""
    return hashlib.sha256(ascii(shown).encode()).hexdigest()[:16]


@functools.cache
def design() -> str:
    files = sorted([*HERE.glob("*.py"), *HERE.glob("templates/*"), *HERE.glob("static/*")])
    return key_of(harness.__version__, [hashlib.sha256(file.read_bytes()).digest() for file in files])


def render_page(template: str, key: str, **names: object) -> str:
    return _templates().get_template(template).render(mark=mark(key), **names)


def render_script(key: str, call: str, *arguments: object) -> str:
    """Data for a page, as a script: a page that is opened from disk may load nothing else."""
    return f"/* {mark(key)} */\n{call}({json.dumps(arguments, separators=(',', ':'))[1:-1]});\n"


def render_part(template: str, **names: object) -> Markup:
    """Render what many pages have in common."""
    return Markup(_templates().get_template(template).render(**names))


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(HERE / "templates"),
        bytecode_cache=_CompiledTemplates(str(HERE / "__pycache__"), f"%s.jinja-{jinja2.__version__}"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    filters = (text.around_line, text.both_ends, text.counted, text.duration, text.shorten, text.web_address)
    templates.filters |= {function.__name__: function for function in (*filters, short_hashes)}
    templates.globals = {
        "symbols": text.SYMBOLS,
        "nouns": NEWS_NOUNS,
        "style": None,
        "design": design(),
        "stale_days": STALE_AFTER.days,
        "compared_runs": COMPARED_RUNS,
        "frame": {"bottom": plots.BOTTOM, "left": plots.LEFT},
    }
    return templates
