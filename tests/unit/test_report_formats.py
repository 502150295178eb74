"""`repro report` and its formats, read back by real parsers."""

import json
from xml.etree import ElementTree

import pytest
import typer
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from harness.cli.report import report
from harness.errors import UsageError
from harness.report.formats import FORMATS
from tests.support.made_results import MARKUP, MadeResults, add_showcase, add_unruly


@pytest.fixture
def made(tmp_path):
    return MadeResults(tmp_path / "results")


def run(*arguments):
    app = typer.Typer()
    app.command()(report)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def markdown(made, *options):
    text = run(made.root, "--format", "markdown", *options)
    return BeautifulSoup(
        MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text), "html.parser"
    )


def test_the_site_goes_into_the_first_folder(made, tmp_path):
    made.add("vllm==1")
    MadeResults(tmp_path / "other").add("sglang==1")
    assert run(made.root, tmp_path / "other") == f"Matrix: {made.root / 'site' / 'index.html'}\n"
    assert len(list(made.root.glob("site/cells/*.html"))) == 2


def test_markdown_has_the_surprises_first_and_then_the_tables(made):
    add_showcase(made)
    soup = markdown(made)
    assert soup.h3.text == "Surprises"
    assert "003-rank on vllm==0.9.1 vllm-ascend==0.9.1rc1 (emulated Ascend)" in soup.li.text
    rows = [[cell.text for cell in row.select("td")] for row in soup.select("tbody tr")]
    assert rows[2][1:6] == [
        "emulated CUDA",
        "broke in 0.4.1, fixed in 0.4.2",
        "∅ not-applicable",
        "✓ passed",
        "✕ reproduced, ≠ real",
    ]


def test_markdown_links_to_pages_that_the_site_has(made):
    add_showcase(made)
    run(made.root)
    links = {
        link["href"] for link in markdown(made, "--site-url", "https://example.org/m/index.html").select("a")
    }
    pages = {
        f"https://example.org/m/{page.parent.name}/{page.name}" for page in made.root.glob("site/*/*.html")
    }
    assert len(links) == 20
    assert links < pages


def test_markdown_fits_a_comment(made):
    made.add_row({f"0.{minor}": "passed" for minor in range(20)})
    for number in range(100):
        made.add("vllm==0.19", "skipped", scenario=f"{number}-long", title="长" * 300)
    text = run(made.root, "--format", "markdown")
    assert len(text.encode()) < 65_536
    assert "8 of 20 targets are shown" in text
    assert "Cut here" in text


def test_foreign_text_stays_text_in_markdown(made):
    add_unruly(made)
    soup = markdown(made)
    assert not soup.select("img, script, a, code, em, h1")
    assert len(soup.select("tbody td")) == 4
    assert f"{MARKUP} | `a` [b](javascript:c) *d*" in soup.td.text
    assert "你好" in soup.td.text
    assert not any(text in soup.text for text in ("@someone", "#12", "\x00", "\x1b"))


def test_json(made):
    add_showcase(made)
    document = json.loads(run(made.root, "--format", "json"))
    (surprise,) = (cell for cell in document["cells"] if cell["surprise"])
    assert (document["format"], len(document["cells"]), len(document["searches"])) == (1, 16, 1)
    assert (surprise["verdict"], surprise["expected"], surprise["emulated"]) == ("reproduced", "passed", True)
    assert set(surprise["flags"]) == {"surprise", "changed"}
    assert "broke in 0.4.1, fixed in 0.4.2" in [row["observed"] for row in document["rows"]]


def test_junit_fails_on_surprises_only(made):
    add_showcase(made)
    root = ElementTree.fromstring(run(made.root, "--format", "junit"))
    assert [root.get(total) for total in ("tests", "failures", "errors", "skipped")] == ["16", "1", "2", "2"]
    assert root.find(".//failure/..").get("name").endswith("0.9.1rc1 [emulated: emulated Ascend]")
    assert [error.text for error in root.iter("error")] == ["The download failed."] * 2
    assert len({(case.get("classname"), case.get("name")) for case in root.iter("testcase")}) == 16


def test_foreign_text_stays_text_in_xml(made):
    add_unruly(made)
    failure = ElementTree.fromstring(run(made.root, "--format", "junit").encode()).find(".//failure")
    assert failure.text.startswith(MARKUP)
    assert "␀␛[2J��� 你好" in failure.text


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_names_a_damaged_result(made, form):
    (made.add() / "result.json").write_text("{")
    assert "result.json is damaged" in run(made.root, "--format", form)


@pytest.mark.parametrize("form", FORMATS)
def test_out_replaces_our_own_document_and_no_other(made, tmp_path, form):
    file = tmp_path / "out" / FORMATS[form].file_name
    for _ in range(2):
        made.add()
        run(made.root, "--format", form, "--out", file.parent)
        assert file.read_text(encoding="utf-8") == run(made.root, "--format", form)
    file.write_text("mine")
    with pytest.raises(UsageError, match="pass another --out"):
        run(made.root, "--format", form, "--out", file.parent)
    assert file.read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nowhere"], "is not a folder"),
        (["--out", __file__], "is a file"),
        (["--site-url", "javascript:a"], "is not a web address"),
    ],
)
def test_bad_usage(made, arguments, words):
    with pytest.raises(UsageError, match=words):
        run(made.root, *arguments)
