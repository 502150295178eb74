"""Read the user's index settings: uv's if there are any, otherwise pip's.

Both uv and our own queries get the same answer from here, so they never see different releases.
"""

import configparser
import os
import re
import sys
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, unquote, urlsplit

from harness.errors import UsageError

_TRUE = ("1", "true", "yes", "on")


@dataclass(frozen=True, repr=False)  # The URLs may hold credentials.
class IndexSettings:
    default: str | None = None
    """None leaves the choice to each client library."""
    extra: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    merged: bool = False
    """Whether all indexes are searched together, as by pip, or only the first that has a package."""
    insecure_hosts: tuple[str, ...] = ()
    certificates: str | None = None

    @classmethod
    def discover(cls, environ: Mapping[str, str] = os.environ) -> Self:
        settings = cls(**_uv_settings(environ))
        return settings if settings.urls or settings.no_index else cls(**_pip_settings(environ))

    @property
    def urls(self) -> tuple[str, ...]:
        return (*self.extra, *([self.default] if self.default else []), *self.find_links)

    def uv_variables(self) -> dict[str, str]:
        """The settings as variables, which, unlike arguments, other users cannot see."""
        variables = {
            "UV_DEFAULT_INDEX": self.default or "",
            "UV_INDEX": " ".join(self.extra),
            "UV_FIND_LINKS": ",".join(self.find_links),
            "UV_INDEX_STRATEGY": "unsafe-best-match" if self.merged else "",
            "UV_INSECURE_HOST": " ".join(self.insecure_hosts),
            "SSL_CERT_FILE": self.certificates or "",
        }
        return {name: value for name, value in variables.items() if value}


def _uv_settings(environ: Mapping[str, str]) -> dict[str, Any]:
    defaults = [environ.get("UV_DEFAULT_INDEX"), environ.get("UV_INDEX_URL")]
    extra = f"{environ.get('UV_INDEX', '')} {environ.get('UV_EXTRA_INDEX_URL', '')}".split()
    links = environ.get("UV_FIND_LINKS", "").split(",")
    insecure = environ.get("UV_INSECURE_HOST", "").split()
    strategies = [environ.get("UV_INDEX_STRATEGY")]
    no_index = environ.get("UV_NO_INDEX", "").lower() in _TRUE
    for table in _uv_tables(environ):
        for index in table.get("index", ()):
            named = f"{index['name']}={index['url']}" if "name" in index else index["url"]
            if index.get("format") == "flat":
                links.append(index["url"])
            elif index.get("default"):
                defaults.append(named)
            elif not index.get("explicit"):
                extra.append(named)
        defaults.append(table.get("index-url"))
        extra += table.get("extra-index-url", ())
        links += table.get("find-links", ())
        insecure += table.get("allow-insecure-host", ())
        strategies.append(table.get("index-strategy"))
        no_index = no_index or table.get("no-index", False)
    default = next(filter(None, defaults), None)
    return {
        "default": default and _with_credentials(default, environ),
        "extra": tuple(_with_credentials(entry, environ) for entry in extra),
        "find_links": tuple(_as_url(link) for link in links if link),
        "no_index": no_index,
        "merged": next(filter(None, strategies), "").startswith("unsafe"),
        "insecure_hosts": tuple(insecure),
        "certificates": environ.get("SSL_CERT_FILE"),
    }


def _uv_tables(environ: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    """The tables of uv's settings files, the strongest first."""
    if chosen := environ.get("UV_CONFIG_FILE"):
        files = [Path(chosen)]
    elif environ.get("UV_NO_CONFIG", "").lower() in _TRUE:
        files = []
    else:
        folders = [*reversed(_config_folders(environ)), Path("/etc")]
        files = [Path("uv.toml"), *(folder / "uv/uv.toml" for folder in folders)]
    for file in files:
        try:
            table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue
        except (OSError, ValueError) as error:
            raise UsageError(f"{file}: uv's settings cannot be read ({error}). Correct the file.") from error
        indexes = table.get("index", [])
        if not isinstance(indexes, list) or not all(
            isinstance(item, dict) and "url" in item for item in indexes
        ):
            raise UsageError(f"{file}: index: each [[index]] needs a `url`. Correct the file.")
        yield from (table.get("pip", {}), table)


def _with_credentials(entry: str, environ: Mapping[str, str]) -> str:
    """Turn uv's `name=URL` into a URL with that name's credentials."""
    named = re.fullmatch(r"([\w.-]+)=(.+)", entry)
    if not named:
        return _as_url(entry)
    prefix = f"UV_INDEX_{re.sub(r'[^A-Za-z0-9]', '_', named[1]).upper()}_"
    user, password = (quote(environ.get(prefix + part, ""), safe="") for part in ("USERNAME", "PASSWORD"))
    url = urlsplit(_as_url(named[2]))
    if (user or password) and "@" not in url.netloc:
        url = url._replace(netloc=f"{user}:{password}@{url.netloc}")
    return url.geturl()


def _pip_settings(environ: Mapping[str, str]) -> dict[str, Any]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(_pip_files(environ), encoding="utf-8-sig")
    except (configparser.Error, ValueError) as error:
        # The error's own text quotes the line, which may hold a password.
        file = getattr(error, "source", "pip.conf")
        raise UsageError(f"{file}: pip's settings cannot be read. Correct the file.") from None
    values: dict[str, str] = {}
    for section in filter(parser.has_section, ("global", "install")):
        values |= {key.replace("_", "-"): value for key, value in parser.items(section)}
    for name, value in environ.items():
        if name.startswith("PIP_") and value:
            values[name.removeprefix("PIP_").lower().replace("_", "-")] = value
    return {
        "default": _as_url(values["index-url"]) if values.get("index-url") else None,
        "extra": _existing(values.get("extra-index-url", "")),
        "find_links": _existing(values.get("find-links", "")),
        "no_index": values.get("no-index", "").lower() in _TRUE,
        "merged": True,
        "insecure_hosts": tuple(values.get("trusted-host", "").split()),
        "certificates": values.get("cert") or environ.get("SSL_CERT_FILE"),
    }


def _pip_files(environ: Mapping[str, str]) -> list[Path]:
    """pip's settings files, the weakest first."""
    chosen = environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    *system, user = (folder / "pip/pip.conf" for folder in _config_folders(environ))
    files = [
        *system,
        Path("/etc/pip.conf"),
        _home(environ) / ".pip/pip.conf",
        user,
        Path(sys.prefix, "pip.conf"),
    ]
    return [*files, Path(chosen)] if chosen else files


def _config_folders(environ: Mapping[str, str]) -> list[Path]:
    """The system's folders, and last the user's."""
    system = (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return [*map(Path, reversed(system)), Path(environ.get("XDG_CONFIG_HOME") or _home(environ) / ".config")]


def _home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("HOME") or Path.home())


def _existing(locations: str) -> tuple[str, ...]:
    """pip passes over a local folder that is not there, where uv would fail."""
    urls = map(_as_url, locations.split())
    return tuple(url for url in urls if (folder := local_path(url)) is None or folder.exists())


def _as_url(location: str) -> str:
    return location if "://" in location else Path(location).expanduser().absolute().as_uri()


def local_path(url: str) -> Path | None:
    parts = urlsplit(url)
    return Path(unquote(parts.path)) if parts.scheme == "file" else None
