"""A toy engine that takes memory on a rehearsal's device, and the file of an exercise."""

import json
import zipfile

from tests.support.scenarios import table

TARGETS = {"h100": "vllm==1.0", "910b": "vllm==1.0 vllm-ascend==1.0"}
GREEDY = "c how underR there how$ there how2GG"
# With no PyTorch, it calls the allocators that PyTorch would.
ALLOCATE = """
import ctypes, os
def allocate(size):
    if os.environ["REPRO_EMULATOR_KIND"] == "cuda":
        runtime = ctypes.CDLL("libcudart.so.12")
        assert runtime.cudaMalloc(ctypes.byref(ctypes.c_size_t()), ctypes.c_size_t(size)) == 0
        return
    from repro_emulator.vendor import ledger
    backend = ctypes.CDLL(os.environ["REPRO_EMULATOR_TOOLKIT"] + "/lib/npu_backend.so")
    ctypes.c_int.in_dll(backend, "ledger").value = ledger.open_own()
    ctypes.c_int64.in_dll(backend, "capacity").value = 2 * size
    class Pointer(ctypes.Structure): _fields_ = [("words", ctypes.c_size_t * 4)]
    backend.memory_allocate.restype = Pointer
    backend.memory_allocate(None, ctypes.c_size_t(size))
"""
_SERVER = f"""{ALLOCATE}
import http.server, json, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({{"choices": [{{"text": {GREEDY!r}}}]}}).encode())
    do_POST = do_GET
allocate(6 << 30)
print("PRINTED")
http.server.HTTPServer(("127.0.0.1", int(sys.argv[sys.argv.index("--port") + 1])), Handler).serve_forever()
"""


def publish_engine(project, prints: str = "") -> None:
    """vllm 1.0, which needs no torch. So the conformance scripts fail in its environment."""
    project.index.publish("vllm==1.0", files={"toy_server.py": _SERVER.replace("PRINTED", prints)})
    project.index.publish("vllm-ascend==1.0")
    project.recipes(table("[recipes]", why="A toy.", when=["vllm"], serve={"vllm": "python -m toy_server"}))


def read_exercise(file) -> tuple[dict, dict[str, bytes]]:
    """Its exercise.json, and all its files by name."""
    with zipfile.ZipFile(file) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    return json.loads(files["exercise.json"]), files


def statuses(document) -> dict[str, str]:
    return {stage["name"]: stage["status"] for stage in document["stages"]}
