"""The parts of a search's summary that a comment quotes."""

from harness.bisect.summary import brief_blocks
from harness.results.searches import read_searches
from tests.support.made_results import UNRULY, MadeResults


def blocks(tmp_path, **fields):
    MadeResults(tmp_path).add_search(summary=UNRULY, **fields)
    return brief_blocks(read_searches([tmp_path])[0][0])


def test_a_fix_names_its_sides_its_facts_and_its_command(tmp_path):
    assert blocks(tmp_path, looks_for="fix", facts=["**Culprit:** one"], command="repro bisect\n\n```") == [
        "### The bug was fixed by vllm==0.4.1",
        "It shows on `vllm==0.4.0`, and not on `vllm==0.4.1`.",
        "- **Culprit:** one",
        "To repeat the search with Repro Matrix:",
        "````sh\nrepro bisect\n\n```\n````",
    ]


def test_a_reason_that_quotes_an_engine_stays_text(tmp_path):
    headline, reason = blocks(tmp_path, status="inconclusive", before=None, after=None, reason=UNRULY)
    assert headline == "### The search was inconclusive"
    assert reason.startswith("\\<img") and not any(
        text in reason for text in ("@someone", "#12", "[b]", "\n")
    )
