"""Split several requirements that share one string, as in `vllm >= 0.7, < 0.9 torch==2.5.1`."""

import re


def split_requirements(text: str) -> list[str]:
    joined = " ".join(text.split())
    joined = re.sub(r" ?([<>=!~,\[]) ?", r"\1", joined).replace(" ]", "]")
    return joined.split()
