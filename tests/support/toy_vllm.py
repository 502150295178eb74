"""A toy engine under vLLM's name, and a report about it."""

from tests.support import REPOSITORY
from tests.support.server import MESSAGE

CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 512,
    "intermediate_size": 2048,
    "num_attention_heads": 8,
    "num_hidden_layers": 30,
}
REPORT = f"""\
Chat fails

vllm 0.9.1 on an A100:

    python -m vllm.entrypoints.openai.api_server --model some/model

    curl localhost:8000/v1/chat/completions -d '{{"messages": [{{"role": "user", "content": "Hi"}}]}}'

Traceback (most recent call last):
  File "/env/site-packages/vllm/serving.py", line 1, in create_chat_completion
AttributeError: {MESSAGE}
"""


def publish_engine(project, version, fault, package=""):
    """Its server is tests/support/server.py."""
    start = f"import sys\nsys.argv[1:] = [sys.argv[sys.argv.index('--port') + 1], {fault!r}]\n"
    server = start + (REPOSITORY / "tests/support/server.py").read_text()
    files = {"vllm/__init__.py": package, "vllm/entrypoints/openai/api_server.py": server}
    project.index.publish(f"vllm=={version}", files=files)
