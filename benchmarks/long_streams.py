"""The memory that long streams take, beside the last release: `python -m benchmarks.long_streams`."""

import sys

from benchmarks.measuring import (
    REFERENCE,
    check_out_reference,
    command_in,
    describe_machine,
    holds,
    measure,
    temporary_project,
)
from tests.support import REPOSITORY
from tests.support.scenarios import chat, scenario_text, serve, success

WHOLE = "chat.done and chat.content | length == 1200000"
EACH = "chat.events | selectattr('choices.0.delta.content', '==', 'aaaaaa') | length == 200000"


def main() -> int:
    print(describe_machine(), flush=True)
    with temporary_project() as project:
        reference = check_out_reference(project.root / "reference")
        cells = {
            f"One stream, at {REFERENCE}": (reference, chat(), WHOLE),
            "One stream": (REPOSITORY, chat(), WHOLE),
            "One stream, each event read": (REPOSITORY, chat(), EACH),
            "Ten streams": (REPOSITORY, chat(count=10), "chat.failed == 0"),
        }
        sizes = []
        for number, (label, (tree, request, check)) in enumerate(cells.items()):
            folder = project.scenario(
                f"90{number}", scenario_text(serve("long-stream"), request, success(check))
            )
            measured = measure([*command_in(tree), "run", folder], project)
            print(f"{label:30}{measured}", flush=True)
            sizes.append(measured.megabytes)
    before, one, each, ten = sizes
    claims = [
        holds(f"an 11 MB stream takes under 100 MB: {one / before:.2f} of what it took", one < 100),
        holds(f"a check that keeps every event adds under a fifth: {each / one:.2f}", each < 1.2 * one),
        holds("ten take under 1 GB", ten < 1000),
    ]
    return int(not all(claims))


if __name__ == "__main__":
    sys.exit(main())
