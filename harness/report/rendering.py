"""The templates, and the digest that makes every page out of date when the report's own code changes."""

import hashlib
from functools import cached_property
from pathlib import Path

import jinja2

import harness
from harness.report import plots, text
from harness.report.cells import COMPARED_RUNS, STALE_AFTER
from harness.report.folder import mark

HERE = Path(__file__).parent


class Renderer:
    def __init__(self) -> None:
        files = sorted([*HERE.glob("*.py"), *HERE.glob("templates/*"), *HERE.glob("static/*")])
        self.design = key_of(harness.__version__, [file.read_bytes() for file in files])

    @cached_property
    def _templates(self) -> jinja2.Environment:
        templates = jinja2.Environment(
            loader=jinja2.FileSystemLoader(HERE / "templates"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        templates.filters |= {
            function.__name__: function
            for function in (text.both_ends, text.counted, text.duration, text.shorten, text.web_address)
        }
        templates.globals |= {
            "symbols": text.SYMBOLS,
            "design": self.design,
            "stale_days": STALE_AFTER.days,
            "compared_runs": COMPARED_RUNS,
            "frame": {"bottom": plots.BOTTOM, "left": plots.LEFT},
        }
        return templates

    def render(self, template: str, key: str, **names: object) -> str:
        return self._templates.get_template(template).render(mark=mark(key), **names)


def key_of(*shown: object) -> str:
    """Digest values whose repr says all that they hold."""
    return hashlib.sha256(ascii(shown).encode()).hexdigest()[:16]
