"""The manual's examples and links hold, and editors get a schema that agrees with `repro check`."""

import json
import re
import tomllib

import jsonschema
import pytest

from harness.cli.catalog import docs
from harness.errors import UsageError
from harness.loading import load_scenario
from harness.scenario.format import Document
from tests.support import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
WHOLE, *PARTS = re.findall(r"```toml\n(.*?)```", (REPOSITORY / "docs/write-a-scenario.md").read_text(), re.S)


@pytest.mark.parametrize("part", PARTS, ids=lambda part: part.strip().splitlines()[-1][:40])
def test_each_example_fits_into_the_first(tmp_path, part):
    table = "success" if "[success]" in part else "symptom"
    (tmp_path / "scenario.toml").write_text(re.sub(rf"\[{table}\]\n(.+\n)+", "", WHOLE) + "\n" + part)

    loaded = [item.source for item in load_scenario(tmp_path).document.expressions.values()]

    written = tomllib.loads(part)
    assert set(written[table]["when"] if table in written else [written["slowdown"]["measure"]]) <= set(
        loaded
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        file = page.parent / path if path else page
        assert file.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", file.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


@pytest.mark.parametrize(
    "file", sorted(REPOSITORY.glob("scenarios/*/scenario.toml")), ids=lambda file: file.parent.name
)
def test_the_schema_accepts_the_shipped_scenarios(file):
    as_an_editor_sees_it = json.loads(json.dumps(tomllib.loads(file.read_text()), default=str))
    assert jsonschema.Draft202012Validator(Document.model_json_schema()).is_valid(as_an_editor_sees_it)


@pytest.mark.parametrize(
    ("right", "wrong"), [("title =", "titel ="), ("request =", "reqest ="), ('"cuda"', '"gpu"')]
)
def test_the_schema_refuses_mistakes(right, wrong):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(tomllib.loads(WHOLE.replace(right, wrong)), Document.model_json_schema())


def test_every_pointer_to_the_manual_names_a_page_that_prints(capsys):
    files = [file for top in ("harness", "images", "scenarios") for file in (REPOSITORY / top).rglob("*.*")]
    source = b"".join(file.read_bytes() for file in files if file.is_file() and file.suffix != ".pyc")
    pointers = re.findall(rb"`repro docs ([\w-]+)`|(?<![\w/])docs/([\w-]+)\.md", source)
    assert (b"emulator", b"") in pointers
    assert not re.findall(rb"[Ss]ee docs/\S+", source), "An installed package has no such folder."
    for name in {b"".join(pointer).decode() for pointer in pointers}:
        docs(name)
        assert capsys.readouterr().out == (REPOSITORY / f"docs/{name}.md").read_text()


def test_a_misspelt_page_is_refused_with_the_right_name():
    with pytest.raises(UsageError, match="emulator"):
        docs("emulatr")
