"""Print the installed engine's compiled operators. Each has its signature, and whether it has a stand-in."""

import ast
import json
import os
import re
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import torch


def schemas(tables):
    """`tables` has the names with a stand-in, for each namespace."""
    found = {}
    for schema in sorted(torch._C._jit_get_all_schemas(), key=str):
        namespace, _, name = schema.name.partition("::")
        if namespace in tables:
            signatures = found.setdefault(f"{namespace}.{name}", ["", name in tables[namespace]])
            signatures[0] += str(schema)
    return found


def of_vllm():
    from repro_emulator import cuda
    from repro_emulator.extensions.vllm import HOST_CODE, KERNELS

    for module in (name for name, action in cuda.PATCHED.items() if action.endswith(".vllm:patch")):
        with suppress(ImportError):
            import_module(module)
    namespaces = {*KERNELS, *HOST_CODE, "_C_cuda_utils", "_C_custom_ar"}
    return schemas({name: {*KERNELS.get(name, ()), *HOST_CODE.get(name, ())} for name in namespaces})


def of_ascend():
    from repro_emulator.extensions import ascend

    import_module("vllm_ascend.vllm_ascend_C")
    tables = {"npu": ascend.TORCH_NPU, "atb": ascend.ATB, "_C_ascend": ascend.PLUGIN, "_C": ascend.PLUGIN}
    return schemas({namespace: {*table, *ascend.HOST_CODE} for namespace, table in tables.items()})


def of_sglang():
    """Its kernels have no schemas. So these are the functions that its source compiles or imports."""
    from repro_emulator.extensions.kernels import sgl
    from repro_emulator.extensions.sglang_jit import HOST_CODE, MODULES

    found = {}
    for file in sorted(Path(find_spec("sglang").origin).parent.rglob("*.py")):
        text = file.read_text(encoding="utf-8")
        if re.search("/(test|hardware_backend|multimodal_gen|diffusion)/", str(file)):
            continue
        for node in ast.walk(ast.parse(text if re.search("load_jit|sgl_kernel", text) else "")):
            if isinstance(node, ast.ImportFrom) and node.module == "sgl_kernel":
                names = (alias.name for alias in node.names if not re.search("_[cx]pu$", alias.name))
                found |= {f"sgl_kernel.{name}": ["", name in sgl.__all__] for name in names}
            elif isinstance(node, ast.Call) and ast.unparse(node.func) == "load_jit" and node.args:
                named = re.match(r"f?'(\w*[^\W_])", ast.unparse(node.args[0]))
                wrappers = "".join(
                    ast.unparse(key.value) for key in node.keywords if key.arg == "cuda_wrappers"
                )
                known = {**MODULES, **HOST_CODE}.get(named[1], ()) if named else ()
                for name, target in re.findall(r"\('(\w+)', f?'([^']*)'", wrappers) if named else ():
                    found[f"jit.{named[1]}.{name}"] = [target, name in known]
    return found


if os.environ["REPRO_EMULATOR_KIND"] == "ascend":
    print("OPERATORS", json.dumps(of_ascend()))
else:
    print("OPERATORS", json.dumps(of_sglang() if find_spec("sglang") else of_vllm()))
