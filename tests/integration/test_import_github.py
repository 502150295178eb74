"""An issue by its URL, from a stand-in for GitHub's API."""

import json

import pytest

from harness.errors import ReproError, SetupError, UsageError
from harness.intake.reading import read_report
from tests.support.loopback import Answer, LoopbackServer

URL = "https://github.com/some/engine/issues/7"
PATH = "/repos/some/engine/issues/7"
ISSUE = {"title": "It broke", "body": "text", "html_url": URL, "comments": 0}


class Api(LoopbackServer):
    def __init__(self):
        self.answers, self.tokens = {}, []
        super().__init__()

    def answer(self, path, headers):
        self.tokens.append(headers.get("Authorization"))
        return self.answers.get(path.partition("?")[0], Answer(404))


def as_json(data):
    return Answer(200, json.dumps(data).encode())


@pytest.fixture
def api(monkeypatch, tmp_path):
    with Api() as server:
        monkeypatch.setenv("GITHUB_API_URL", f"http://{server.address}")
        monkeypatch.setenv("NETRC", str(tmp_path / "none"))
        monkeypatch.setenv("no_proxy", "*")
        for name in ("GITHUB_TOKEN", "GH_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        yield server


@pytest.mark.parametrize("token", [None, "abc123"])
def test_an_issue_comes_with_its_comments(api, monkeypatch, token):
    monkeypatch.setenv("GH_TOKEN", token or "")
    api.answers = {PATH: as_json(ISSUE | {"comments": 1}), f"{PATH}/comments": as_json([{"body": "me too"}])}
    report = read_report(f"{URL}#issuecomment-1")
    assert (report.title, report.url, report.posts[1]) == ("It broke", URL, "me too")
    assert api.tokens == [token and f"Bearer {token}"] * 2


def test_a_moved_issue_is_followed(api):
    api.answers = {PATH: Answer(301, headers={"Location": "/moved"}), "/moved": as_json(ISSUE)}
    assert read_report(URL).title == "It broke"


def test_no_other_host_is_asked_anything(api, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "abc123")
    with Api() as other:
        api.answers[PATH] = Answer(301, headers={"Location": f"http://{other.address}{PATH}"})
        for url in (URL, f"http://{other.address}/some/engine/issues/7"):
            with pytest.raises(ReproError, match=r"another host|not an issue on GitHub"):
                read_report(url)
    assert other.requests == []


@pytest.mark.parametrize(
    ("answer", "error", "message"),
    [
        (Answer(404), UsageError, "no issue some/engine#7"),
        (Answer(410), UsageError, "was deleted"),
        (Answer(401), SetupError, "Set GITHUB_TOKEN"),
        (
            Answer(403, headers={"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "3660"}),
            SetupError,
            "rate limit .* after 01:01 UTC, or set GITHUB_TOKEN",
        ),
        (Answer(429, headers={"Retry-After": "30"}), SetupError, "rate limit .* in 30 s"),
        (Answer(502), SetupError, "HTTP 502"),
        (Answer(200, b"<html>"), SetupError, "not JSON"),
        (as_json([]), SetupError, "not an issue"),
    ],
)
def test_a_refusal_is_explained(api, answer, error, message):
    api.answers[PATH] = answer
    with pytest.raises(error, match=message):
        read_report(URL)


def test_an_api_out_of_reach_is_explained(api):
    api.close()
    with pytest.raises(SetupError, match="cannot be reached"):
        read_report(URL)
