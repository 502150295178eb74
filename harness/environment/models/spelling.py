"""Read a tiny model's name: `tiny:BASE+OPTION:KEY=VALUE`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from harness.environment.models import tiny
from harness.environment.models.families import known_types
from harness.errors import suggest

PREFIX = "tiny:"
HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(@[\w./-]+)?", re.ASCII)

_YES_OR_NO = "false|true"
_GROUP = "128|32|64|-1"
# Each option's keys, with a pattern for the value. The first alternative is the default.
QUANTISATIONS = {
    "awq": {"group": _GROUP},
    "gptq": {"bits": "4|2|3|8", "group": _GROUP, "desc_act": _YES_OR_NO},
    "fp8": {"scales": "tensor|block", "activations": "dynamic|static"},
    "compressed-tensors": {"scheme": "w4a16|w8a16|w8a8|fp8|fp8-block"},
    "bitsandbytes": {"bits": "4|8"},
    "w8a8": {"activations": "static|dynamic"},
    "mxfp4": {},
}
COMPANIONS = {
    "lora": {"rank": r"8|[1-9]\d{0,2}", "modules": r"all|[\w.]+(,[\w.]+)*", "seed": r"0|\d{1,6}"},
    "draft": {},
    "eagle": {"engine": "vllm|sglang"},
    "eagle3": {"engine": "vllm|sglang"},
}
HEADS: dict[str, dict[str, str]] = {"embed": {}, "score": {}, "classify": {}}
_KINDS: dict[str, Mapping[str, Mapping[str, str]]] = {
    "quantisation": QUANTISATIONS,
    "companion": COMPANIONS,
    "head": HEADS,
    "tokenizer": {"tokenizer": {}},
    "remote": {"remote": {}},
}
_ALSO_CALLED = {
    "bnb": "bitsandbytes",
    "fp8-block": "fp8:scales=block",
    "fp8-static": "fp8:activations=static",
}


@dataclass(frozen=True)
class Option:
    name: str
    settings: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Spelling:
    base: str
    """A built-in name, a model_type, a Hub id, or a path that starts with ./"""
    quantisation: Option | None = None
    companion: Option | None = None
    head: Option | None = None
    tokenizer: Option | None = None
    remote: Option | None = None

    @property
    def is_file(self) -> bool:
        return self.base.startswith("./")

    @property
    def is_hub_id(self) -> bool:
        return "/" in self.base and not self.is_file


def parse(source: str) -> Spelling:
    """Raises ValueError, with the nearest valid spelling."""
    text = source.removeprefix(PREFIX)
    if text.startswith("./"):  # A file's name may have a + too.
        base, rest = (
            found.groups()
            if (found := re.fullmatch(r"(.*\.json)\+(.*)", text)) and not text.endswith(".json")
            else (text, None)
        )
    else:
        base, rest = text.split("+", 1) if "+" in text else (text, None)
    options: dict[str, Option] = {}
    for word in [] if rest is None else rest.split("+"):
        kind, option = parse_option(word)
        if kind in options:
            raise ValueError(f"+{options[kind].name} and +{option.name} are both a {kind}. Leave one out.")
        options[kind] = option
    spelling = Spelling(base, **options)
    if spelling.is_hub_id:
        if not HUB_ID.fullmatch(base):
            raise ValueError(f"{base!r} is not a Hub id. For a config's file, write tiny:./PATH.")
    elif not spelling.is_file and base not in (*tiny.NAMES, *known_types()):
        plain = base.lower().replace("-", "_").replace(".", "_")
        advice = suggest(plain, [*tiny.NAMES, *known_types()])
        listed = "Name a model_type, such as qwen3, or a Hub id."
        raise ValueError(
            f"there is no tiny model {base!r}. {listed if advice.startswith('Choose') else advice}"
        )
    if spelling.tokenizer and not spelling.is_hub_id:
        raise ValueError("+tokenizer takes the tokenizer from the Hub. Write tiny:ORG/NAME+tokenizer.")
    if spelling.head and spelling.companion and spelling.companion.name != "lora":
        raise ValueError(
            f"a model with +{spelling.head.name} has no +{spelling.companion.name}. Leave one out."
        )
    if spelling.quantisation and spelling.companion and spelling.companion.name.startswith("eagle"):
        raise ValueError(f"an EAGLE head is not quantised. Leave out +{spelling.quantisation.name}.")
    return spelling


def parse_option(word: str) -> tuple[str, Option]:
    name, *pairs = _ALSO_CALLED.get(word, word).split(":")
    kind = next((kind for kind, names in _KINDS.items() if name in names), None)
    if kind is None:
        names = [*(name for names in _KINDS.values() for name in names), *_ALSO_CALLED]
        raise ValueError(f"there is no suffix +{name}. {suggest(name.lower(), names)}")
    keys = _KINDS[kind][name]
    settings = {key: pattern.partition("|")[0] for key, pattern in keys.items()}
    for key, _, value in (pair.partition("=") for pair in pairs):
        if key not in keys:
            raise ValueError(f"+{name} has no setting {key!r}. {suggest(key, keys)}")
        if not re.fullmatch(keys[key], value, re.ASCII):
            is_list = re.fullmatch(r"[\w|-]+", keys[key])
            advice = suggest(value, keys[key].split("|")) if is_list else "See `repro docs models`."
            raise ValueError(f"+{name} cannot have {key}={value}. {advice}")
        settings[key] = value
    return kind, Option(name, settings)
