"""The size of tiny models, and the time to make one and to find it again: `python -m benchmarks.models`.

It installs torch and transformers from your package index, into your own cache.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measuring import REPRO, describe_machine, holds
from harness import locations
from harness.environment.cache.entries import list_entries
from harness.files import disk_usage

MODELS = ("tiny:qwen3", "tiny:deepseek_v3+fp8:scales=block", "tiny:qwen3_5_moe", "tiny:gemma3")


def write_out(model: str) -> tuple[float, float]:
    """Give the seconds and the megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        subprocess.run([*REPRO, "model", model, "--out", folder], check=True, capture_output=True)
        return time.perf_counter() - started, disk_usage(Path(folder)) / 1e6


def main() -> int:
    print(describe_machine(), flush=True)
    write_out("tiny:qwen2_vl")  # Builds the environment, and compiles its bytecode.
    names = tuple(f"{model.removeprefix('tiny:').partition('+')[0]}-" for model in MODELS)
    for entry in list_entries(locations.cache()):
        if entry.kind == "models" and entry.key.startswith(names):
            entry.remove_if_unused()
    rows = []
    for model in MODELS:
        (made, size), (found, _) = write_out(model), write_out(model)
        print(f"{model:36}{size:5.0f} MB, made in {made:4.1f} s, then {found / made:.2f} of that", flush=True)
        rows.append((size, made, found / made))
    size, made, ratio = map(max, zip(*rows, strict=True))
    claims = [
        holds(f"each is under 100 MB: {size:.0f}", size < 100),
        holds(f"each is made in under 20 s: {made:.1f}", made < 20),
        holds(f"from the cache, each takes under a fifth of that: {ratio:.2f}", ratio < 0.2),
    ]
    return int(not all(claims))


if __name__ == "__main__":
    sys.exit(main())
