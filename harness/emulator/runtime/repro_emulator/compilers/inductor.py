"""Inductor's code generation. The module that it would write runs the graph, operator by operator.

Everything before it is real, an engine's own passes included. So are the caches that store the module.
"""

from __future__ import annotations

import pickle
import sys
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch.fx import GraphModule

from .. import journal

_NAME = "Inductor's code generation (its graph is run)"
_CALL = """
def call(args):
    inputs = list(args)
    args.clear()
{checks}
    return forward_(_Attributes(globals(), ""), *inputs)
"""


def patch(module: ModuleType) -> None:
    lowering = module.GraphLowering
    lowering.run = _take_in
    lowering.compile_to_module = _write_module
    lowering.count_bytes = lambda self: (0, [], [])
    # Such a pattern puts a piece of code generation into the graph, where an operator would be.
    import_module("torch._inductor.pattern_matcher").LoweringPatternEntry.apply = lambda *args: None


class Attributes:
    """A graph's `self`. Its constants and subgraphs are globals of the module, which the caches restore."""

    def __init__(self, names: dict[str, Any], prefix: str) -> None:
        self._names, self._prefix = names, prefix

    def __getattr__(self, name: str) -> Any:
        prefix = f"{self._prefix}{name}_"
        if subgraph := self._names.get(f"forward_{prefix}"):
            return lambda *args: subgraph(Attributes(self._names, prefix), *args)
        return self._names[f"constant_{prefix}"]


def launch_triton(place: tuple[str, str], constants: bytes, kernel_idx: int, **arguments: Any) -> Any:
    """The graph knows a Triton kernel by its number in the process that compiled it."""
    wrap = import_module("torch._higher_order_ops.triton_kernel_wrap")
    table = wrap.kernel_side_table
    with journal.our_fault(f"the Triton kernel {place[1]} in a compiled graph"):
        if _place_of(table.id_to_kernel.get(kernel_idx)) != place:
            kernel_idx = table.add_kernel(getattr(import_module(place[0]), place[1]))
        index = table.add_constant_args(pickle.loads(constants))
    try:
        return wrap.triton_kernel_wrapper_mutation(
            kernel_idx=kernel_idx, constant_args_idx=index, **arguments
        )
    finally:
        table.constant_args[index] = {}


def _place_of(kernel: Any) -> tuple[str, str] | None:
    while hasattr(kernel, "fn"):
        kernel = kernel.fn
    return kernel and (kernel.__module__, kernel.__name__)


def _take_in(lowering: Any, *inputs: Any) -> None:
    """Note what the rest of Inductor asks of a lowered graph."""
    nodes = list(lowering.module.graph.nodes)
    placeholders = [node for node in nodes if node.op == "placeholder"]
    for node in nodes:
        if isinstance(value := node.meta.get("val"), torch.Tensor):
            lowering.device_types.add(value.device.type)
            if value.device.index is not None:
                lowering.device_idxs.add(value.device.index)
            getattr(lowering, "device_node_mapping", {}).setdefault(value.device, node)
        schema = getattr(node.target, "_schema", None)
        for argument, given in zip(schema.arguments if schema else (), node.args):
            if argument.alias_info and argument.alias_info.is_write and given in placeholders:
                lowering.mutated_inputs.add(given.name)
                getattr(lowering, "mutated_input_idxs", []).append(placeholders.index(given))
    lowering.graph_outputs = []
    lowering.scheduler = SimpleNamespace(nodes=nodes, count_kernel_nodes=len)


def _write_module(lowering: Any) -> ModuleType:
    journal.stand_in(_NAME)
    with journal.our_fault(_NAME):
        partitioner = getattr(
            sys.modules["torch._inductor.utils"], "_unstable_customized_partition_wrapper", None
        )
        if partitioner and partitioner.wrapper and sys.modules["torch._inductor.config"].graph_partition:
            journal.lacks("Inductor's partition of a graph")
        parts = [
            f"import torch\nfrom {__name__} import Attributes as _Attributes",
            *_functions(lowering.module, "", lowering),
        ]
        source = "\n".join([*parts, _CALL.format(checks="\n".join(_input_checks(lowering.module)))])
        cache = import_module("torch._inductor.codecache").PyCodeCache
        key, path = cache.write(source)
        module: ModuleType = cache.load_by_key_path(key, path, linemap=[])
        if lowering.constants:  # Two graphs can differ in their constants alone, so they share no module.
            module = ModuleType(module.__name__)
            exec(compile(source, path, "exec"), vars(module))
            vars(module).update(lowering.constants, __file__=path)
        lowering.cache_key, lowering.cache_path, lowering.cache_linemap = key, path, []
        return module


def _functions(module: GraphModule, prefix: str, lowering: Any) -> Iterator[str]:
    graph = torch.fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    for node in graph.nodes:
        if node.op == "get_attr":
            name = f"{prefix}{node.target}_"
            if isinstance(value := getattr(module, node.target), GraphModule):
                yield from _functions(value, name, lowering)
            else:
                lowering.constants[f"constant_{name}"] = value
                getattr(lowering, "allocated_constant_name", {})[f"constant_{name}"] = node.target
        elif getattr(node.target, "__name__", "") == "triton_kernel_wrapper_mutation":
            table = sys.modules["torch._higher_order_ops.triton_kernel_wrap"].kernel_side_table
            named = dict(node.kwargs)
            named["constants"] = pickle.dumps(table.get_constant_args(named.pop("constant_args_idx")))
            named["place"] = _place_of(table.get_kernel(named["kernel_idx"]))
            node.target, node.kwargs = launch_triton, named
    code = graph.python_code("self")
    yield torch.fx.graph_module._format_import_block(code.globals, torch.package.sys_importer)
    yield code.src.replace("def forward(", f"def forward_{prefix}(", 1)


def _input_checks(module: GraphModule) -> Iterator[str]:
    """Generated code asserts the sizes and strides that it was compiled for. vLLM drops all other guards."""
    placeholders = (node for node in module.graph.nodes if node.op == "placeholder")
    for index, node in enumerate(placeholders):
        if isinstance(value := node.meta.get("val"), torch.Tensor) and 0 not in [*map(_fixed, value.shape)]:
            given = f"inputs[{index}]"
            sizes, strides = (
                "".join(f"{_fixed(n) or f'{given}.{kind}({axis})'}, " for axis, n in enumerate(numbers))
                for kind, numbers in (("size", value.shape), ("stride", value.stride()))
            )
            yield f"    torch._C._dynamo.guards.assert_size_stride({given}, ({sizes}), ({strides}))"


def _fixed(number: Any) -> int | None:
    return number if isinstance(number, int) else None
