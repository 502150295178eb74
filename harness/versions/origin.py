"""Where a package comes from when it is not a release: a commit of a repository, or a folder as it stands."""

import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Self
from urllib.parse import parse_qs, quote, unquote, urlsplit

_SCHEMES = ("file", "git", "http", "https", "ssh")
_SCP_LIKE = re.compile(r"([\w.-]+@[\w.-]+):/?(.+)")


@dataclass(frozen=True)
class Origin:
    url: str = field(repr=False)
    """It may hold credentials. Show `public_url`."""
    revision: str | None = None
    """None is a local folder with its uncommitted changes."""
    subdirectory: str = ""
    commit: str | None = None
    """What to build, in our own clone, once it has been looked up. It differs from `revision` only if there
    are uncommitted changes."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `PATH`, `file://PATH` or `git+URL[@REV][#subdirectory=DIR]`, or raise ValueError."""
        if not text.startswith("git+") and "://" not in text:
            return cls(repository_url(text))
        address, _, fragment = text.partition("#")
        subdirectory = subdirectory_in(fragment)
        if address.startswith("file://"):
            return cls(repository_url(address), None, subdirectory)
        if not address.startswith("git+"):
            raise ValueError(f"{_without_secrets(text)!r} is not a repository. Write it as git+URL@REV.")
        address, revision = address.removeprefix("git+"), "HEAD"
        if "@" in urlsplit(address).path:
            address, _, revision = address.rpartition("@")
        if not revision:
            raise ValueError("the revision after @ is missing. Write it as git+URL@REV.")
        return cls(repository_url(address), unquote(revision), subdirectory)

    @property
    def public_url(self) -> str:
        return _without_secrets(self.url)

    @property
    def folder(self) -> Path | None:
        parts = urlsplit(self.url)
        return Path(unquote(parts.path)) if parts.scheme == "file" else None

    def __str__(self) -> str:
        fragment = f"#subdirectory={quote(self.subdirectory)}" * bool(self.subdirectory)
        if self.revision is None:
            return f"{self.public_url}{fragment}"
        return f"git+{self.public_url}@{quote(self.revision, safe='/+~^')}{fragment}"


def subdirectory_in(fragment: str) -> str:
    """The folder that the part of a URL after `#` names, or raise ValueError."""
    folder = PurePosixPath(parse_qs(fragment).get("subdirectory", [""])[0])
    if folder.is_absolute() or ".." in folder.parts:
        raise ValueError(f"the subdirectory {str(folder)!r} lies outside the repository.")
    return "/".join(folder.parts)


def repository_url(text: str) -> str:
    """Give the one spelling of a path or a URL, or raise ValueError."""
    if "://" not in text and (match := _SCP_LIKE.fullmatch(text)):
        return f"ssh://{match[1]}/{match[2]}"
    if "://" not in text:
        try:
            return Path(text).expanduser().resolve().as_uri()
        except RuntimeError:  # An unknown user's home, or a loop of links.
            raise ValueError(f"{text!r} leads to no folder. Give its full path.") from None
    parts = urlsplit(text)
    if parts.scheme not in _SCHEMES:
        raise ValueError(f"git cannot fetch from {_without_secrets(text)!r}. Use a path, https:// or ssh://.")
    return Path(unquote(parts.path)).resolve().as_uri() if parts.scheme == "file" else text.rstrip("/")


def _without_secrets(url: str) -> str:
    parts = urlsplit(url)
    user_info, _, host = parts.netloc.rpartition("@")
    user = "git@" * (user_info == "git")  # Any other name may be a token.
    return f"{parts.scheme}://{user}{host}{parts.path}"
