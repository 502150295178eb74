"""How many runs `repro reduce` needs to find two flags of 15, for each of the 105 pairs.

python benchmarks/reduce.py [--every N] [--workers N]

Every run is a real cell with the toy server of the tests. The scenario also has two variables, two steps,
three request fields and a device that the bug does not need, and a request and a field that it does.
"""

import argparse
import itertools
import json
import shutil
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness.api import load_scenario
from harness.reduce.reduction import reduce_scenario

SUPPORT = Path(__file__).parent.parent / "tests/support"
NAMES = [f"--option-{letter}" for letter in "abcdefghijklmno"]
SPELLINGS = ("{}", "{} 2", "{}=auto", "{} a b", """{} '{{"k": 1}}'""")
FLAGS = [spelling.format(name) for name, spelling in zip(NAMES, itertools.cycle(SPELLINGS))]
SCENARIO = f'''
format = 1
title = "Two flags of 15"

[environment.env]
FIRST = "1"
SECOND = "1"

[variants.cpu]
hardware = {{ kind = "cpu", count = 2 }}

[[steps]]
id = "server"
serve = """exec python picky_server.py {{{{ port }}}} {" ".join(FLAGS)} """

[[steps]]
id = "models"
request = "/v1/models"

[[steps]]
id = "chat"
request = "/v1/chat/completions"
json = {{ model = "m", messages = [{{ role = "user", content = "Hi" }}], max_tokens = 4, seed = 1 }}

[[steps]]
wait = 0

[symptom]
exception = "AttributeError"
function = "create_chat_completion"

[success]
when = ["models.status == 200", "chat.status == 200"]
'''


def count_runs(pair: tuple[str, str]) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "bug")).mkdir()
        for name in ("server.py", "picky_server.py"):
            shutil.copy(SUPPORT / name, folder)
        (folder / "needs.json").write_text(json.dumps({"bug": pair}))
        (folder / "scenario.toml").write_text(SCENARIO)
        found = reduce_scenario(
            load_scenario(folder), out=Path(scratch, "out"), results=Path(scratch, "results")
        )
        text = (found.path / "scenario.toml").read_text()
        if found.status != "reduced" or tuple(name for name in NAMES if name in text) != pair:
            raise SystemExit(f"Wrong for {pair}:\n{found.summary}")
        return len([*found.trials.glob("cells/*/attempts/*")])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth pair only")
    parser.add_argument("--workers", type=int, default=4, metavar="N", help="reduce so many pairs at a time")
    arguments = parser.parse_args()
    pairs, runs = [*itertools.combinations(NAMES, 2)][:: arguments.every], []
    with ProcessPoolExecutor(arguments.workers) as pool:
        for pair, count in zip(pairs, pool.map(count_runs, pairs), strict=True):
            runs.append(count)
            print(*pair, count, flush=True)
    print(
        f"{len(runs)} pairs, all found: {min(runs)} to {max(runs)} runs, median {statistics.median(runs):g}"
    )


if __name__ == "__main__":
    main()
