"""A cell on a checkout after a one-line edit, beside the same cell on a wheel.

    python -m benchmarks.checkout REPOSITORY TAG FILE TARGET

It clones the repository at the tag of the release in TARGET, and adds a line to FILE before each round.
The cell imports vLLM's server, with its plugins.
It installs from your package index, into your own cache.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measuring import REPRO, describe_machine, holds
from tests.support.scenarios import script_scenario, table

ROUNDS = 5
IMPORTS = "import vllm.entrypoints.openai.api_server, vllm.v1.engine.core"


def seconds_of(scenario: Path, target: str) -> float:
    started = time.perf_counter()
    arguments = [
        "run",
        scenario,
        "--at",
        target,
        "--expect=passed",
        "--results",
        scenario.with_name("reports"),
    ]
    done = subprocess.run([*REPRO, *arguments], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - started


def main(repository: str, tag: str, file: str, target: str) -> int:
    print(describe_machine(), flush=True)
    with tempfile.TemporaryDirectory(prefix="benchmark-") as root:
        checkout, scenario = Path(root, "checkout"), Path(root, "imports")
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", repository, checkout], check=True)
        subprocess.run(["git", "-C", checkout, "checkout", "--quiet", tag], check=True)
        hardware = {"kind": "ascend" if "ascend" in target else "cuda", "emulated": True}
        scenario.mkdir()
        text = script_scenario(f"python -c '{IMPORTS}'", table("variants.emulated", hardware=hardware))
        (scenario / "scenario.toml").write_text(text)
        rounds = []
        for _ in range(1 + ROUNDS):  # The first one installs.
            with (checkout / file).open("a") as stream:
                stream.write(f"_edited = {time.time_ns()}\n")
            rounds.append((seconds_of(scenario, target), seconds_of(scenario, str(checkout))))
            print("wheel {:.1f} s, checkout {:.1f} s".format(*rounds[-1]), flush=True)
    wheel, edited = (statistics.median(side) for side in zip(*rounds[1:], strict=True))
    claim = f"it takes {edited / wheel:.2f} times as long: {edited - wheel:.1f} s more, of at most 5"
    return int(not holds(claim, edited - wheel <= 5))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 5 else __doc__)
