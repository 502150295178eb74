"""server.py with a bug that needs some flags, variables or fields: `python picky_server.py PORT [FLAG]...`.

needs.json, beside it, lists under `bug` what the bug needs. With the package `engine` at a release that says
FIXED, there is no bug, and a request is refused unless it has what `healthy` lists.
"""

import contextlib
import json
import os
import sys
from pathlib import Path

import server

NEEDS = json.loads(Path("needs.json").read_text())
FIXED = False
with contextlib.suppress(ImportError):
    from engine import FIXED


class Handler(server.Handler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        present = {word.partition("=")[0] for word in sys.argv} | {*os.environ, *body}
        if "messages" not in body:
            return self.send(400, {"error": {"message": "The field messages is required"}})
        if FIXED and not present >= set(NEEDS.get("healthy", ())):
            return self.send(501, {"error": {"message": "That is turned off"}})
        if FIXED or not present >= set(NEEDS["bug"]):
            return self.send(200, {"choices": [{"message": {"content": "Apple"}}]})
        if NEEDS.get("refuses"):
            return self.send(400, {"error": {"message": "Cannot encode token 17"}})
        server.log_failure("bug")
        return self.send(500, {"error": "Internal Server Error"})


if __name__ == "__main__":
    server.options = server.argparse.Namespace(fault="none", name="picky")
    server.Server(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
