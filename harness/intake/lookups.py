"""Ask the index for releases and their source, and the Hub for the model. Import works without either."""

import datetime
import json
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import requests
from packaging.version import Version

from harness import locations
from harness.environment.index.excerpts import Excerpts
from harness.environment.index.releases import Index
from harness.errors import ReproError, UsageError
from harness.intake.finding.findings import Findings

_TIMEOUT = (5, 15)
_LARGEST_ANSWER = 500_000
_WEIGHTS = (".safetensors", ".bin")


@dataclass(frozen=True)
class Published:
    version: Version
    day: datetime.date | None = None
    yanked: bool = False


@dataclass(frozen=True)
class Shelf:
    """What the index has, for the questions that only some reports raise. With no index it has nothing."""

    index: Index | None = None

    def releases(self, name: str) -> list[Published]:
        with suppress(ReproError):
            return _published(self.index, name) if self.index else []
        return []

    def read(
        self, name: str, version: Version, files: Collection[str], *, in_sdist: bool = False
    ) -> dict[str, str] | None:
        """Those of the files that the release has, or None if it cannot be read."""
        if self.index is None:
            return None
        with suppress(ReproError):
            excerpts = Excerpts(self.index, locations.cache() / "excerpts")
            return excerpts.read(self.index.release(name, version), files, in_sdist=in_sdist)
        return None


@dataclass(frozen=True)
class Lookups:
    releases: Mapping[str, Sequence[Published]] = field(default_factory=dict)
    """Oldest first. A package is absent if the index could not be asked."""
    index_problem: str = "The index was not asked."
    config: object = None
    hub_problem: str = "the Hub was not asked"
    weights: int | None = None
    """The size of the model's weights, in bytes."""
    has_transformers: bool = True
    """False for an index that is known to lack it, so that only the built-in tiny models can be made."""
    shelf: Shelf = field(default_factory=Shelf)

    def about(self, hub_id: str) -> "Lookups":
        """The same for another model."""
        config, problem, weights = _ask_hub(hub_id)
        return replace(self, config=config, hub_problem=problem, weights=weights)


def look_up(findings: Findings, index: Index) -> Lookups:
    releases, index_problem, has_transformers = {}, "", True
    with ThreadPoolExecutor(1) as pool:
        model = pool.submit(_ask_hub, findings.hub_id)
        try:
            for name in findings.builds:
                releases[name] = _published(index, name)
        except ReproError as error:
            index_problem = str(error)
        try:
            has_transformers = not releases or bool(index.releases("transformers"))
        except ReproError as error:
            has_transformers = not isinstance(error, UsageError)
    config, hub_problem, weights = model.result()
    shelf = Shelf(index if releases else None)
    return Lookups(releases, index_problem, config, hub_problem, weights, has_transformers, shelf)


def _published(index: Index, name: str) -> list[Published]:
    return [Published(item.version, item.day, item.yanked) for item in index.releases(name)]


def _ask_hub(hub_id: str | None) -> tuple[object, str, int | None]:
    """Give the model's config or else why not, and the size of its weights."""
    if hub_id is None:
        return None, "it has no Hub id", None
    config, problem = _get(f"{hub_id}/resolve/main/config.json")
    listing = _get(f"api/models/{hub_id}?blobs=true")[0] if config else None
    with suppress(TypeError, KeyError, AttributeError):
        files = [(file["rfilename"], int(file["size"])) for file in listing["siblings"]]  # type: ignore[index]
        sizes = (
            sum(size for name, size in files if name.endswith(end) and "/" not in name) for end in _WEIGHTS
        )
        return config, problem, next(filter(None, sizes), None)
    return config, problem, None


def _get(path: str) -> tuple[Any, str]:
    """One try, and nothing in the user's model cache: `hf_hub_download` would retry for a long time."""
    from huggingface_hub import constants  # The rest of it is slow to import.

    if constants.HF_HUB_OFFLINE:
        return None, "HF_HUB_OFFLINE is set"
    try:
        token = _token()
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        with requests.get(
            f"{constants.ENDPOINT}/{path}", headers=headers, timeout=_TIMEOUT, stream=True
        ) as response:
            if response.status_code in (401, 403):
                return None, f"it is gated, private or missing on the Hub (HTTP {response.status_code})"
            if not response.ok:
                return None, f"the Hub answered HTTP {response.status_code}"
            data = bytearray()
            for chunk in response.iter_content(1 << 16):
                data += chunk
                if len(data) > _LARGEST_ANSWER:
                    break
            return json.loads(data), ""
    except requests.RequestException:
        return None, "the Hub cannot be reached"
    except (ValueError, RecursionError):
        return None, "the Hub has no valid config for that name"


def _token() -> str | None:
    import huggingface_hub

    return huggingface_hub.get_token()
