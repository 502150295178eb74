"""An emulated NVIDIA GPU: which modules are patched or replaced, and by what."""

VARIABLES: dict[str, str] = {}

PATCHED = {
    "torch": "..pytorch.cuda:patch",
}

REPLACED: dict[str, str] = {}

ONLY_BESIDE: dict[str, str] = {}
