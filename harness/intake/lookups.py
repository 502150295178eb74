"""Ask the user's index for releases, and the Hub for the model's config. Import works without either."""

import datetime
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import requests
from packaging.version import Version

from harness.environment.index.releases import Index
from harness.errors import ReproError
from harness.intake.finding.findings import Findings

_TIMEOUT = (5, 15)
_LARGEST_CONFIG = 500_000


@dataclass(frozen=True)
class Published:
    version: Version
    day: datetime.date | None = None
    yanked: bool = False


@dataclass(frozen=True)
class Lookups:
    releases: Mapping[str, Sequence[Published]] = field(default_factory=dict)
    """Oldest first. A package is absent if the index could not be asked."""
    index_problem: str = "The index was not asked."
    config: object = None
    hub_problem: str = "the Hub was not asked"


def look_up(findings: Findings, index: Index) -> Lookups:
    releases, index_problem = {}, ""
    try:
        for name in findings.builds:
            releases[name] = [Published(item.version, item.day, item.yanked) for item in index.releases(name)]
    except ReproError as error:
        index_problem = str(error)
    config, hub_problem = _fetch_config(findings.hub_id) if findings.hub_id else (None, "it has no Hub id")
    return Lookups(releases, index_problem, config, hub_problem)


def _fetch_config(hub_id: str) -> tuple[object, str]:
    """One try, and nothing in the user's model cache: `hf_hub_download` would retry for a long time."""
    import huggingface_hub  # Slow to import.
    from huggingface_hub import constants

    if constants.HF_HUB_OFFLINE:
        return None, "HF_HUB_OFFLINE is set"
    try:
        url, token = huggingface_hub.hf_hub_url(hub_id, "config.json"), huggingface_hub.get_token()
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        with requests.get(url, headers=headers, timeout=_TIMEOUT, stream=True) as response:
            if response.status_code in (401, 403):
                return None, f"it is gated, private or missing on the Hub (HTTP {response.status_code})"
            if not response.ok:
                return None, f"the Hub answered HTTP {response.status_code}"
            data = bytearray()
            for chunk in response.iter_content(1 << 16):
                data += chunk
                if len(data) > _LARGEST_CONFIG:
                    break
            return json.loads(data), ""
    except requests.RequestException:
        return None, "the Hub cannot be reached"
    except (ValueError, RecursionError):
        return None, "the Hub has no valid config for that name"
