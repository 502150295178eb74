"""Fetch an issue through GitHub's API. The URL only says which: every request goes to GITHUB_API_URL."""

import datetime
import json
import os
import re
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests

from harness.errors import SetupError, UsageError
from harness.intake.reading import LARGEST_REPORT

_PUBLIC_API = "https://api.github.com"
_ISSUE = re.compile(
    r"(?:https?://)?(?:www\.)?(?P<host>[^/@\s]+)/(?P<repo>\w[\w-]*/(?!\.\.?/)[\w.-]+)"
    r"/(?:issues|pull)/(?P<number>\d+)(?:[/?#].*)?",
    re.ASCII | re.IGNORECASE,
)
_TIMEOUT = (15, 60)
_MOST_REDIRECTS = 3
_BY_HAND = "save the issue's text and import that file"


def fetch_issue(url: str) -> dict[str, Any]:
    """The issue with its first hundred comments."""
    api = _Api()
    found = _ISSUE.fullmatch(url)
    if not found or found["host"].lower() not in ("github.com", api.host, api.host.removeprefix("api.")):
        raise UsageError(
            f"{url} is not an issue on GitHub. Write it as https://github.com/OWNER/REPO/issues/NUMBER, "
            f"set GITHUB_API_URL for a server of your own, or {_BY_HAND}."
        )
    path, name = f"/repos/{found['repo']}/issues/{found['number']}", f"{found['repo']}#{found['number']}"
    issue = api.get(path, name)
    if not isinstance(issue, dict) or "title" not in issue:
        raise SetupError(f"What {api.host} answered is not an issue. Check GITHUB_API_URL.")
    # A transferred issue has another repository and number. An address on another host is not followed.
    moved = re.fullmatch(rf"{re.escape(api.base)}(/[\w./-]+)", str(issue.get("comments_url")), re.ASCII)
    path = moved[1] if moved else f"{path}/comments"
    comments = api.get(f"{path}?per_page=100", name) if issue.get("comments") else []
    return {**issue, "comments": comments}


class _Api:
    def __init__(self) -> None:
        self.base = (os.environ.get("GITHUB_API_URL") or _PUBLIC_API).rstrip("/")
        if not re.match(r"https?://[\w\[]", self.base):
            raise UsageError(f"GITHUB_API_URL is not an address. Write it as in {_PUBLIC_API}.")
        self.host = urlsplit(self.base).netloc.rpartition("@")[2].lower()
        self.token = (os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN") or "").strip()
        if not re.fullmatch(r"[!-~]*", self.token):
            raise UsageError("GITHUB_TOKEN or GH_TOKEN holds characters that no token has. Set it again.")

    def get(self, path: str, name: str) -> object:
        headers = {"Accept": "application/vnd.github+json"}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        url = self.base + path
        try:
            for _ in range(_MOST_REDIRECTS + 1):
                with requests.get(
                    url, headers=headers, timeout=_TIMEOUT, allow_redirects=False, stream=True
                ) as response:
                    if not response.is_redirect:
                        return self._read(response, name)
                    url = urljoin(url, response.headers["Location"])  # The issue or its repository moved.
                if urlsplit(url)[:2] != urlsplit(self.base)[:2]:
                    break
        except requests.RequestException as error:
            raise SetupError(
                f"GitHub's API at {self.host} cannot be reached ({type(error).__name__}). "
                f"Check the network, or {_BY_HAND}."
            ) from None
        raise SetupError(f"{self.host} redirects {name} to another host, or in a loop. Instead, {_BY_HAND}.")

    def _read(self, response: requests.Response, name: str) -> object:
        if not response.ok:
            raise self._refusal(response, name)
        data = bytearray()
        for chunk in response.iter_content(1 << 16):
            data += chunk
            if len(data) > LARGEST_REPORT:
                raise UsageError(f"{name} is over 10 MB. Save the part around the error, and import that.")
        try:
            return json.loads(data)
        except (ValueError, RecursionError):
            raise SetupError(f"What {self.host} answered is not JSON. Check GITHUB_API_URL.") from None

    def _refusal(self, response: requests.Response, name: str) -> Exception:
        status, headers = response.status_code, response.headers
        limited = headers.get("X-RateLimit-Remaining") == "0" or "Retry-After" in headers
        if status == 429 or (status == 403 and limited):
            advice = "" if self.token else ", or set GITHUB_TOKEN for a higher limit"
            return SetupError(f"GitHub's rate limit is used up. Try again {_when(response)}{advice}.")
        if status == 404:
            advice = "that your token may read it" if self.token else "set GITHUB_TOKEN if it is private"
            return UsageError(
                f"GitHub has no issue {name} (HTTP 404, not found). Check the URL, and {advice}."
            )
        if status == 410:
            return UsageError(f"The issue {name} was deleted (HTTP 410). If you have its text, import that.")
        if status in (401, 403):
            advice = "Renew GITHUB_TOKEN or GH_TOKEN, or unset it" if self.token else "Set GITHUB_TOKEN"
            return SetupError(f"GitHub refused access to {name} (HTTP {status}). {advice}.")
        return SetupError(f"GitHub answered HTTP {status}. Try again later, or {_BY_HAND}.")


def _when(response: requests.Response) -> str:
    if re.fullmatch(r"\d{1,6}", wait := response.headers.get("Retry-After", "")):
        return f"in {wait} s"
    if re.fullmatch(r"\d{1,10}", reset := response.headers.get("X-RateLimit-Reset", "")):
        return f"after {datetime.datetime.fromtimestamp(int(reset), datetime.UTC):%H:%M} UTC"
    return "later"
