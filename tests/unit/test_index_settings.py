"""The user's own index settings, from pip's and uv's variables and files."""

import os

import pytest
from packaging.version import Version

from harness.environment.index.releases import Index
from harness.environment.index.settings import IndexSettings
from harness.errors import UsageError
from tests.support.distributions import make_wheel

A, B, C = (f"https://{name}.example/simple" for name in "abc")


def discover(**variables):
    return IndexSettings.discover({"PIP_CONFIG_FILE": os.devnull, "UV_NO_CONFIG": "1", **variables})


def written(path, text):
    path.write_text(text)
    return str(path)


def test_no_settings_leave_the_choice_to_the_clients():
    assert discover().urls == ()


def test_pip_variables_win_over_its_file_and_indexes_are_merged(tmp_path):
    file = written(
        tmp_path / "pip.conf", f"[global]\nindex_url = {A}\n[install]\nextra-index-url =\n {B}\n {C}"
    )
    assert discover(PIP_CONFIG_FILE=file).default == A
    variables = discover(PIP_CONFIG_FILE=file, PIP_INDEX_URL=C).uv_variables()
    assert (variables["UV_DEFAULT_INDEX"], variables["UV_INDEX"]) == (C, f"{B} {C}")
    assert variables["UV_INDEX_STRATEGY"] == "unsafe-best-match"


def test_uv_settings_win_over_those_of_pip():
    settings = discover(UV_INDEX_URL=A, PIP_INDEX_URL=B, PIP_EXTRA_INDEX_URL=C)
    assert (settings.urls, settings.merged) == ((A,), False)


def test_a_named_index_gets_its_credentials_and_an_explicit_one_is_left_out(tmp_path):
    text = f'[[index]]\nname = "my-own"\nurl = "{A}"\ndefault = true\n[[index]]\nurl = "{B}"\nexplicit = true'
    settings = discover(
        UV_CONFIG_FILE=written(tmp_path / "uv.toml", text),
        UV_INDEX_MY_OWN_USERNAME="me",
        UV_INDEX_MY_OWN_PASSWORD="p@ss/word",
    )
    assert settings.urls == ("https://me:p%40ss%2Fword@a.example/simple",)
    assert "word" not in repr(settings)


@pytest.mark.parametrize(
    ("variable", "text"),
    [
        ("PIP_CONFIG_FILE", "index-url = https://me:hunter22@a.example"),
        ("UV_CONFIG_FILE", "index-url = https://me:hunter22@a.example"),
        ("UV_CONFIG_FILE", '[[index]]\nname = "no-url"'),
        ("UV_CONFIG_FILE", 'index = "https://me:hunter22@a.example"'),
    ],
)
def test_a_broken_file_is_named_and_not_quoted(tmp_path, variable, text):
    with pytest.raises(UsageError, match="my-settings") as caught:
        discover(**{variable: written(tmp_path / "my-settings", text)})
    assert "hunter22" not in str(caught.value)


def test_a_folder_of_wheels_is_an_index(tmp_path):
    for name, version in (("engine", "0.9"), ("engine", "0.10+cpu"), ("engine", "1rc1"), ("engine-x", "7")):
        file_name, data = make_wheel(name, version)
        (tmp_path / file_name).write_bytes(data)
    index = Index(discover(PIP_NO_INDEX="1", PIP_FIND_LINKS=f"{tmp_path} {tmp_path}/gone"))
    assert [str(release.version) for release in index.releases("engine")] == ["0.9", "0.10+cpu", "1rc1"]
    assert index.latest("engine") == index.release("engine", Version("0.10.0"))
