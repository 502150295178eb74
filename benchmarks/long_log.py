"""A server that prints 1 GB, and then its traceback: `python -m benchmarks.long_log`."""

import json
import sys

from benchmarks.measuring import REPRO, describe_machine, holds, measure, temporary_project
from tests.support.scenarios import SYMPTOM, chat, expecting, scenario_text, step, success

LINES = 10_000_000
CHATTY = f"""
import runpy, sys

line = "INFO 01-01 00:00:00 [metrics.py:455] Avg prompt throughput: 0.0 tokens/s".ljust(99, ".")
block = (line + "\\n") * 10_000
for _ in range({LINES} // 10_000):
    sys.stdout.write(block)
runpy.run_path("server.py", run_name="__main__")
"""


def main() -> int:
    print(describe_machine(), flush=True)
    server = step(id="server", serve="exec python chatty.py {{ port }} bug  # It runs server.py.")
    text = scenario_text(expecting("reproduced"), server, chat(), SYMPTOM, success("chat.status == 200"))
    with temporary_project() as project:
        measured = measure(
            [*REPRO, "run", project.scenario("900-chatty", text, {"chatty.py": CHATTY})], project
        )
        (file,) = project.results.glob("cells/*/result.json")
        (attempt,) = json.loads(file.read_bytes())["attempts"]
        size = (file.parent / "attempts/1/server.log").stat().st_size
    print(f"{size / 1e9:.2f} GB of log  {measured}")
    claims = [
        holds("the harness stays under 200 MB", measured.megabytes < 200),
        holds(
            f"the traceback is found, at line {attempt['sighting']['line']:,}",
            attempt["verdict"] == "reproduced" and attempt["sighting"]["line"] > LINES,
        ),
    ]
    return int(not all(claims))


if __name__ == "__main__":
    sys.exit(main())
