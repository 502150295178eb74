"""Do a router's job: have one server read the prompt, and tell the other where its cache is."""

import json
import sys
import urllib.request
from pathlib import Path


def complete(server, **fields):
    body = json.dumps({"model": "m", "prompt": prompt, "temperature": 0, **fields}).encode()
    url = f"http://{server}/v1/completions"
    headers = {"Content-Type": "application/json", "X-Request-Id": "relayed"}  # Both servers use one id.
    with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as response:
        return json.load(response)


prefill, decode, prompt = sys.argv[1:]
first = complete(prefill, max_tokens=1, kv_transfer_params={"do_remote_decode": True})
answer = complete(decode, max_tokens=8, kv_transfer_params=first["kv_transfer_params"])
Path("answer.json").write_text(json.dumps(answer))
