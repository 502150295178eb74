"""The little of the Hugging Face Hub that a download needs. Point HF_ENDPOINT at its `url`."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from email.message import Message
from urllib.parse import unquote, urlsplit

from tests.support.loopback import Answer, LoopbackServer

MODEL_FILES = {
    "config.json": "{}",
    "model.safetensors": "weights",
    "tokenizer.json": "{}",
    "tokenizer_config.json": "{}",
}


@dataclass(frozen=True)
class _Model:
    files: Mapping[str, str]
    commit: str
    token: str | None


class Hub(LoopbackServer):
    def __init__(self) -> None:
        self._models: dict[str, _Model] = {}
        super().__init__()

    @property
    def url(self) -> str:
        return f"http://{self.address}"

    def publish(self, name: str, files: Mapping[str, str] = MODEL_FILES, *, token: str | None = None) -> str:
        """Add the model `org/name` and give its commit. With `token` it is gated: listed, but not served."""
        commit = hashlib.sha1(json.dumps([name, dict(files)]).encode()).hexdigest()
        self._models[name] = _Model(files, commit, token)
        return commit

    def answer(self, path: str, headers: Message) -> Answer:
        path = unquote(urlsplit(path).path)
        listing = re.fullmatch(r"/api/models/([^/]+/[^/]+)(?:/revision/(.+))?", path)
        match = listing or re.fullmatch(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", path)
        if not match or match[1] not in self._models:
            return Answer(404, headers={"X-Error-Code": "RepoNotFound"})
        model = self._models[match[1]]
        if match[2] not in (None, "main", model.commit):
            return Answer(404, headers={"X-Error-Code": "RevisionNotFound"})
        if listing:
            siblings = [{"rfilename": name, "size": len(text)} for name, text in model.files.items()]
            info = {"id": match[1], "sha": model.commit, "siblings": siblings}
            return Answer(200, json.dumps(info).encode(), {"Content-Type": "application/json"})
        if model.token and headers.get("Authorization") != f"Bearer {model.token}":
            return Answer(401, headers={"X-Error-Code": "GatedRepo"})
        if match[3] not in model.files:
            return Answer(404, headers={"X-Error-Code": "EntryNotFound"})
        body = model.files[match[3]].encode()
        return Answer(
            200, body, {"ETag": f'"{hashlib.sha1(body).hexdigest()}"', "X-Repo-Commit": model.commit}
        )
