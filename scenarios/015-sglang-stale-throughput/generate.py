"""Ask for 128 tokens, and note the highest throughput that the server shows meanwhile."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from urllib.request import Request, urlopen

server = f"http://127.0.0.1:{sys.argv[1]}"
sampling = {"max_new_tokens": 128, "ignore_eos": True, "temperature": 0}
body = json.dumps({"text": "Tell me a story", "sampling_params": sampling}).encode()
request = Request(f"{server}/generate", body, {"Content-Type": "application/json"})
answer, seen = ThreadPoolExecutor().submit(urlopen, request), [0.0]
while not wait([answer], timeout=0.05).done:
    with urlopen(f"{server}/metrics") as page:
        seen += map(float, re.findall(rb"^sglang:gen_throughput\S* (\S+)", page.read(), re.MULTILINE))
tokens = json.load(answer.result())["meta_info"]["completion_tokens"]
Path("seen.json").write_text(json.dumps({"tokens": tokens, "highest": max(seen)}))
