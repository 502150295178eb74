"""Split several requirements that share one string, as in `vllm >= 0.7, < 0.9 torch==2.5.1`."""

import re

_NAME = r"[A-Za-z0-9][\w.-]*(?:\s*\[[\w.,\s-]*\])?"
# `NAME @ WHERE`, or a bare path or URL. A path may hold spaces, so it ends only where a requirement begins.
_ORIGIN = re.compile(
    rf"(?:^|(?<=\s))(?:({_NAME})\s*@\s*|(?=\.|~/|[\w+.-]*:?/))(\S.*?)(?=\s+{_NAME}\s*(?:[=<>!@]|~=)|\s*$)"
)


def split_requirements(text: str) -> list[str]:
    """A commit or a checkout comes last, as `NAME@WHERE`. Its name is empty if the text gives none."""
    origins = [f"{''.join(name.split())}@{where}" for name, where in _ORIGIN.findall(text)]
    joined = " ".join(_ORIGIN.sub(" ", text).split())
    joined = re.sub(r" ?([<>=!~,\[]) ?", r"\1", joined).replace(" ]", "]")
    return [*joined.split(), *origins]
