"""Read orders from standard input, and answer each on standard output. Both are JSON, one to a line."""

import json
import os
import queue
import sys
import threading
import traceback


def _listen(orders: "queue.Queue[str]") -> None:
    for line in sys.stdin:
        orders.put(line)
    os._exit(0)  # The harness is done, or dead.


def main() -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    orders: queue.Queue[str] = queue.Queue()
    threading.Thread(target=_listen, args=[orders], daemon=True).start()
    from . import model

    while order := json.loads(orders.get()):
        try:
            answer = model.list_types() if order.get("list") else model.make(model.Order(**order))
        except Exception as error:
            traceback.print_exc()
            where = traceback.extract_tb(error.__traceback__)[-1].name
            answer = {"failure": " ".join(f"{type(error).__name__} in {where}: {error}".split())[:400]}
        print(json.dumps(answer), file=answers, flush=True)


main()
