"""Which compiled operators of each engine have a stand-in.

`python docs/operators.py write` surveys the releases below, and writes operators.md and operators.json.
`python docs/operators.py news` says what is new or has changed in the newest releases, and then exits with 1.
"""

import argparse
import hashlib
import json
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import harness

TARGETS = {
    "vllm": "vllm==0.35.0",
    "sglang": "sglang==1.0.1",
    "vllm-ascend": "vllm==0.23.0 vllm-ascend==0.23.0.post1",
}
_SURVEY = Path(__file__).parents[1] / "tests/engines/operators"
_KNOWN = Path(__file__).with_suffix(".json")
_HEAD = """\
# Operators

These tables say which compiled operators of each engine have a [stand-in](emulator.md). A cell that launches
any other ends in `error`. Most of the others are for one model or one device, and some launch no kernel and
so need none.

The operators of vLLM and vllm-ascend come from each release's schemas. Those of `torch_npu` are the ones that
the plugin calls. SGLang's kernels have no schemas, so its table has the functions that its source imports
from `sgl_kernel` or compiles by a fixed name. For those, only a change of name or of the C++ entry point is
noticed.

`nox -s operators -- write` updates this page. `nox -s operators -- news`, which the nightly runs, lists the
operators that are new or have changed in each engine's newest release.
"""

Operators = Mapping[str, tuple[str, bool]]
"""By name, the digest of a signature, and whether there is a stand-in."""


def survey(engine: str, target: str) -> tuple[str, Operators]:
    """Gives the exact target too."""
    variant = "ascend" if engine == "vllm-ascend" else "emulated"
    with tempfile.TemporaryDirectory() as folder:
        (result,) = harness.reproduce(_SURVEY, at=target, variant=variant, results=folder, confirm=False)
        if result.verdict != "passed":
            raise SystemExit(f"The operators of {target} cannot be listed: {result.reason}")
        log = Path(result.folder or folder, "attempts/1/job.log").read_text(encoding="utf-8")
    found = json.loads(re.findall("OPERATORS (.*)", log)[0])
    return result.target, {
        name: (hashlib.sha256(signature.encode()).hexdigest()[:8], is_covered)
        for name, (signature, is_covered) in sorted(found.items())
    }


def table(target: str, operators: Operators) -> Iterator[str]:
    covered = sum(is_covered for _, is_covered in operators.values())
    yield f"\n## `{target}`\n\nOf {len(operators)} operators, {covered} have a stand-in.\n"
    yield "| Library | With a stand-in | Without |\n|---|---|---|"
    libraries: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for name, (_, is_covered) in operators.items():
        library, _, own = name.partition(".")
        libraries[library][not is_covered].append(f"`{own}`")
    for library, columns in libraries.items():
        yield f"| `{library}` | {' | '.join(map(', '.join, columns))} |"


def news(known: Mapping[str, str], operators: Operators) -> Iterator[str]:
    for name, (digest, is_covered) in operators.items():
        if known.get(name) != digest:
            change = "has changed" if name in known else "is new"
            yield f"- `{name}` {change}, and has {'a' if is_covered else 'no'} stand-in."


def write() -> int:
    surveys = {engine: survey(engine, target)[1] for engine, target in TARGETS.items()}
    lines = [line for engine, target in TARGETS.items() for line in table(target, surveys[engine])]
    _KNOWN.with_suffix(".md").write_text(_HEAD + "\n".join([*lines, ""]), encoding="utf-8")
    digests = {engine: {name: pair[0] for name, pair in own.items()} for engine, own in surveys.items()}
    _KNOWN.write_text(json.dumps(digests, indent=0) + "\n", encoding="utf-8")
    return 0


def tell_news() -> int:
    has_news = False
    for engine, known in json.loads(_KNOWN.read_bytes()).items():
        try:
            target, operators = survey(engine, f"{engine}==latest")
            lines = [*news(known, operators)]
        except SystemExit as failure:
            target, lines = engine, [str(failure)]
        print(f"### Operators of `{target}`, since `{TARGETS[engine]}`\n")
        print(*lines or ["None is new or has changed."], "", sep="\n")
        has_news |= bool(lines)
    return int(has_news)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=("write", "news"))
    sys.exit(write() if parser.parse_args().task == "write" else tell_news())
