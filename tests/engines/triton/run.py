"""Runs the tests beside this file under the emulator."""

import json
import sys
import unittest
from pathlib import Path


def main() -> int:
    suite = unittest.defaultTestLoader.discover(str(Path(__file__).parent))
    outcome = unittest.TextTestRunner(verbosity=2).run(suite)
    failed = [test.id() for test, _ in outcome.failures + outcome.errors]
    result = {"passed": outcome.testsRun - len(outcome.skipped) - len(failed), "failed": failed}
    Path(sys.argv[1]).write_text(json.dumps(result))
    print(result)
    return 0 if result["passed"] > 0 and not failed else 1


if __name__ == "__main__":
    sys.exit(main())
