"""A package index on loopback that speaks the JSON of PEP 691, with upload times and sizes."""

import base64
import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable
from email.message import Message
from urllib.parse import quote, unquote

from tests.support.distributions import Files, make_sdist, make_wheel
from tests.support.loopback import Answer, LoopbackServer


class PackageIndex(LoopbackServer):
    def __init__(self) -> None:
        self.credentials: tuple[str, str] | None = None
        """A user and a password, which every request must then give."""
        self.files: dict[str, bytes] = {}
        """What is served, by file name. Change one to damage a download."""
        self._pages: dict[str, list[dict[str, object]]] = defaultdict(list)
        super().__init__()

    @property
    def url(self) -> str:
        """With the credentials, if there are any."""
        user_info = ":".join(quote(part, safe="") for part in self.credentials or ())
        return f"http://{user_info}{'@' * bool(user_info)}{self.address}/simple"

    def publish(
        self,
        pin: str,
        uploaded: str | None = "2024-01-01",
        *,
        requires: Iterable[str] = (),
        files: Files | None = None,
        sdist: Files | None = None,
        yanked: bool = False,
        tells_size: bool = True,
    ) -> None:
        """Add the release `name==version`, uploaded on a day or at a UTC time such as 2024-01-01T23:59:59.

        Its wheel holds `files`, and a module of its name with `VERSION`. With `sdist` it has an sdist too,
        which holds those files.
        """
        name, version = pin.split("==")
        made = [make_wheel(name, version, requires, files)]
        if sdist is not None:
            made.append(make_sdist(name, version, requires, sdist))
        for file_name, data in made:
            self.files[file_name] = data
            entry = {
                "filename": file_name,
                "url": f"/files/{quote(file_name)}",
                "hashes": {"sha256": hashlib.sha256(data).hexdigest()},
                **({"size": len(data)} if tells_size else {}),
                "yanked": yanked,
            }
            if uploaded:
                entry["upload-time"] = f"{uploaded}Z" if "T" in uploaded else f"{uploaded}T12:00:00Z"
            self._pages[name].append(entry)

    def withdraw(self, pin: str) -> None:
        name, version = pin.split("==")
        self._pages[name] = [entry for entry in self._pages[name] if f"-{version}" not in entry["filename"]]

    @property
    def downloads(self) -> list[str]:
        return [unquote(path.removeprefix("/files/")) for path in self.requests if path.startswith("/files/")]

    def answer(self, path: str, headers: Message) -> Answer:
        if self.credentials:
            expected = base64.b64encode(":".join(self.credentials).encode()).decode()
            if headers.get("Authorization") != f"Basic {expected}":
                return Answer(401, headers={"WWW-Authenticate": "Basic"})
        area, _, name = unquote(path).strip("/").partition("/")
        if area == "files" and name in self.files:
            return Answer(200, self.files[name])
        if area == "simple" and name in self._pages:
            page = {"meta": {"api-version": "1.0"}, "name": name, "files": self._pages[name]}
            kind = {"Content-Type": "application/vnd.pypi.simple.v1+json", "Cache-Control": "no-store"}
            return Answer(200, json.dumps(page).encode(), kind)
        return Answer(404)
