"""Fetch a package's list of files from each configured index, over HTTP or from a folder."""

import html
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pypi_simple
import requests
from packaging.utils import canonicalize_name
from pypi_simple import DistributionPackage, ProjectPage
from requests.adapters import HTTPAdapter
from urllib3.exceptions import HTTPError
from urllib3.util import Retry

from harness.environment.index.settings import IndexSettings, local_path
from harness.errors import SetupError

_TIMEOUT = (15, 120)
_LARGEST_PART = 100_000_000
_RETRY = Retry(total=2, backoff_factor=0.25, status_forcelist=(429, 502, 503, 504), raise_on_status=False)


class Pages:
    def __init__(self, settings: IndexSettings) -> None:
        self._settings = settings
        self._session = requests.Session()
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(max_retries=_RETRY))

    def files(self, name: str) -> list[DistributionPackage]:
        settings = self._settings
        found: list[DistributionPackage] = []
        indexes = (
            ()
            if settings.no_index
            else (*settings.extra, settings.default or pypi_simple.PYPI_SIMPLE_ENDPOINT)
        )
        for index in indexes:
            found += self._page(name, f"{index.rstrip('/')}/{name}/")
            if found and not settings.merged:
                break
        for links in settings.find_links:
            found += self._page(name, links)
        return [file for file in found if canonicalize_name(file.project or "") == name]

    def download(self, url: str) -> Iterator[bytes]:
        if path := local_path(url):
            yield path.read_bytes()
            return
        with _explained(url), self._get(url, stream=True) as response:
            response.raise_for_status()
            yield from response.raw.stream(1 << 20, decode_content=False)

    def download_part(self, url: str, span: str) -> tuple[bytes, int]:
        """Give the bytes of a range such as `0-99` or `-100`, and the file's size. Or else the whole file."""
        if path := local_path(url):
            return path.read_bytes(), path.stat().st_size
        with _explained(url), self._get(url, stream=True, span=span) as response:
            response.raise_for_status()
            data = response.raw.read(_LARGEST_PART + 1, decode_content=False)
            if len(data) > _LARGEST_PART:
                raise SetupError("The package index does not serve parts of a file, and the whole is large.")
            size = response.headers.get("Content-Range", "").rpartition("/")[2]
            return data, int(size) if size.isdecimal() else len(data)

    def _page(self, name: str, url: str) -> list[DistributionPackage]:
        if path := local_path(url):
            return _local_page(name, path)
        with _explained(url):
            response = self._get(url)
            if response.status_code == requests.codes.not_found:
                return []
            response.raise_for_status()
            return ProjectPage.from_response(response, name).packages

    def _get(self, url: str, *, stream: bool = False, span: str = "") -> requests.Response:
        parts = urlsplit(url)
        host = parts.netloc.rpartition("@")[2]
        insecure = {host, parts.hostname} & set(self._settings.insecure_hosts)
        accept = "*/*" if stream else pypi_simple.ACCEPT_JSON_PREFERRED
        return self._session.get(
            url,
            headers={"Accept": accept, **({"Range": f"bytes={span}"} if span else {})},
            auth=self._credentials(host),
            verify=False if insecure else self._settings.certificates or True,
            timeout=_TIMEOUT,
            stream=stream,
        )

    def _credentials(self, host: str) -> tuple[str, str] | None:
        """An index's credentials also open the files that it serves from its own host."""
        for parts in map(urlsplit, self._settings.urls):
            user_info, _, own_host = parts.netloc.rpartition("@")
            if user_info and own_host == host:
                return unquote(parts.username or ""), unquote(parts.password or "")
        return None


def _local_page(name: str, path: Path) -> list[DistributionPackage]:
    page = path if path.is_file() else path / "index.html"
    if page.is_file():
        return ProjectPage.from_html(name, page.read_bytes(), base_url=page.as_uri()).packages
    links = (f'<a href="{file.as_uri()}">{html.escape(file.name)}</a>' for file in path.glob("*"))
    return ProjectPage.from_html(name, "".join(links)).packages


@contextmanager
def _explained(url: str) -> Iterator[None]:
    host = urlsplit(url).netloc.rpartition("@")[2]
    try:
        yield
    except requests.HTTPError as error:
        status = error.response.status_code
        advice = "Check your credentials for it." if status in (401, 403) else "Try again later."
        raise SetupError(f"The package index at {host} answered HTTP {status}. {advice}") from None
    except (requests.RequestException, HTTPError) as error:
        raise SetupError(
            f"The package index at {host} cannot be reached ({_root_cause(error)}). "
            "Check the network, and your pip or uv index settings."
        ) from None
    except (ValueError, pypi_simple.UnsupportedRepoVersionError) as error:
        raise SetupError(
            f"What {host} serves is not a package index ({type(error).__name__}). Check your index settings."
        ) from None


def _root_cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return str(error) or type(error).__name__
