"""HF_TOKEN and index credentials reach no result, log, lock or line of output."""

import base64
from urllib.parse import quote

import pytest

from tests.support.scenarios import script_scenario, table

TOKEN = "hf_0123456789abcdefghij"
PASSWORD = "pa55/w@rd+x"
SPELLINGS = (TOKEN, PASSWORD, quote(PASSWORD, safe=""), base64.b64encode(f"me:{PASSWORD}".encode()).decode())


def leaks(project, *outcomes):
    files = [*project.results.rglob("*"), *project.images.rglob("*"), *project.cache.glob("locks/*")]
    texts = {str(file): file.read_text(errors="replace") for file in files if file.is_file()}
    texts["output"] = "".join(outcome.out + outcome.err for outcome in outcomes)
    return [(where, secret) for where, text in texts.items() for secret in SPELLINGS if secret in text]


@pytest.mark.parametrize("setting", ["pip variable", "pip file", "uv variables"])
def test_secrets_are_used_and_never_written(project, setting):
    project.index.credentials = ("me", PASSWORD)
    project.index.publish("engine==1.0", sdist={})
    project.index.publish("engine==2.0", requires=["gone"])
    project.hub.publish("org/gated", token=TOKEN)
    (project.root / "pip.conf").write_text(f"[global]\nindex-url = {project.index.url}\n")
    project.variables |= {
        "pip variable": {},
        "pip file": {"PIP_INDEX_URL": None, "PIP_CONFIG_FILE": str(project.root / "pip.conf")},
        "uv variables": {
            "PIP_INDEX_URL": None,
            "UV_DEFAULT_INDEX": f"mine=http://{project.index.address}/simple",
            "UV_INDEX_MINE_USERNAME": "me",
            "UV_INDEX_MINE_PASSWORD": PASSWORD,
        },
    }[setting] | {"HF_TOKEN": TOKEN}
    text = script_scenario(
        f"env; ls {{{{ source('engine') }}}}; echo BUG {TOKEN} '{PASSWORD}'",
        table("versions", matrix=["engine==1.0", "engine==2.0"]),
        table("variants.only", model="org/gated"),
    )
    outcome = project.run_text(text, "--matrix")
    assert outcome.verdicts == ["reproduced", "error"]
    assert leaks(project, outcome) == []


def test_a_refused_password_is_not_shown(project):
    project.index.credentials = ("me", PASSWORD)
    project.variables["PIP_INDEX_URL"] = project.index.url
    project.index.credentials = ("me", "another")
    outcome = project.run_text(script_scenario("true"), "--at", "engine==1.0")
    assert outcome.verdicts == ["error"]
    assert "HTTP 401. Check your credentials" in outcome.cell["reason"]
    assert leaks(project, outcome) == []


def test_a_password_that_is_an_ordinary_word_does_not_spoil_the_result(project):
    project.variables["DATABASE_URL"] = "postgres://me:ascend@localhost/data"
    variant = table("variants.emulated", hardware={"kind": "ascend", "emulated": True})
    cell = project.run_text(script_scenario("true", variant)).cell
    assert (cell["verdict"], cell.result["hardware"]["kind"]) == ("passed", "ascend")
