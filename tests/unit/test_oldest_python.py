"""What goes wrong only on the oldest Python that we support, such as Debian 12's 3.11.2."""

import re

from tests.support import REPOSITORY

POSSESSIVE_GROUP = re.compile(r"(?<![\\(])\)(?:[*+?]|\{+[\d,]+\}+)\+")


def test_no_pattern_repeats_a_group_possessively():
    """Before 3.11.5 that can match the wrong text. An atomic group around the repeat does the same job."""
    files = (*REPOSITORY.glob("harness/**/*.py"), *REPOSITORY.glob("images/**/*.toml"))
    assert POSSESSIVE_GROUP.search("(?:a|b){0,3}+")
    assert [file.name for file in files if POSSESSIVE_GROUP.search(file.read_text(encoding="utf-8"))] == []
