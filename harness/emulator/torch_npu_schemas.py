"""Refreshes the table of torch_npu's operator schemas, from the strings in its wheels.

    python -m harness.emulator.torch_npu_schemas WHEEL... [--add OPERATOR...]

The table holds the operators that vllm-ascend names. Pass one wheel for each release, oldest first.
"""

import argparse
import re
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

TABLE = Path(__file__).resolve().parent / "runtime/repro_emulator/vendor/ascend/schemas.txt"

_LIBRARIES = {"npu": "torch_npu/lib/libtorch_npu.so", "atb": "torch_npu/lib/libop_plugin_atb.so"}
_LIST = r"\((?:[^()]|\(\w!?\))*\)"
_SCHEMA = re.compile(rf"(\w+)((?:\.\w+)?{_LIST} *-> *(?:{_LIST}|[\w\[\]?]+(?:\(\w!?\))?))\0")
_HEADER = (
    "# Written by harness.emulator.torch_npu_schemas. A heading lists the releases that have its operators.\n"
)


def _schemas(wheel: Path, operators: Collection[str]) -> Iterator[str]:
    with zipfile.ZipFile(wheel) as archive:
        for namespace, library in _LIBRARIES.items():
            for text in re.findall(rb"[ -~]{20,}\0", archive.read(library)):
                if b"->" in text and (found := _SCHEMA.search(text.decode())):
                    # The compiler may leave a piece of another string in front of the name.
                    name = re.sub(r"^[A-Z]\w*?(?=_npu_)", "", found[1])
                    if name in operators:
                        yield f"{namespace}::{name}{' '.join(found[2].split())}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", nargs="+", type=Path)
    parser.add_argument("--add", nargs="+", default=[], metavar="OPERATOR")
    arguments = parser.parse_args()
    operators = {*re.findall(r"^\w+::(\w+)", TABLE.read_text(), re.MULTILINE), *arguments.add}
    releases: dict[str, dict[str, None]] = defaultdict(dict)
    found: dict[str, str] = {}
    for wheel in arguments.wheels:
        # Some builds cut ATB's strings into pieces. Such an operator keeps its schema of the release before.
        found = {name: schema for name, schema in found.items() if name.startswith("atb::")}
        found.update((schema.partition("(")[0], schema) for schema in _schemas(wheel, operators))
        for schema in found.values():
            releases[schema][wheel.name.split("-")[1]] = None
    sections = defaultdict(list)
    for schema, versions in sorted(releases.items()):
        sections[" ".join(versions)].append(schema)
    TABLE.write_text(
        _HEADER + "".join(f"\n[{heading}]\n" + "\n".join(lines) + "\n" for heading, lines in sections.items())
    )


if __name__ == "__main__":
    main()
