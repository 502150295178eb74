"""Reads Triton's intermediate representation in MLIR's generic form, which is the same in every release.

%sum = "arith.addi"(%a, %b) <{overflowFlags = #arith.overflow<none>}> : (i32, i32) -> i32
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_STRING = r'"(?:[^"\\]|\\.)*"'
_HEAD = re.compile(r'(?:(%[^=]*) = )?"([\w.]+)"\(([^)]*)\)(?:\[([^\]]*)\])?(.*)')
_VALUE = re.compile(r"%[\w$.#-]+")
_BLOCK = re.compile(r"\^\w+")
_TOKEN = re.compile(_STRING + r"|->|[][(){}<>,]")
_TENSOR = re.compile(r"tensor<((?:\d+x)*)(.*)>")


class Unsupported(Exception):
    """The kernel is right, as far as we know, and the interpreter cannot run it."""


@dataclass(frozen=True)
class Type:
    """`element` is MLIR's name, such as i32, bf16 or !tt.ptr<f32>. A scalar has the shape ()."""

    element: str
    shape: tuple[int, ...] = ()

    @property
    def is_pointer(self) -> bool:
        return self.element.startswith("!tt.ptr<")

    @property
    def pointee(self) -> str:
        return re.split("[<,>]", self.element)[1]


@dataclass
class Block:
    label: str
    arguments: list[str] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)


@dataclass
class Operation:
    name: str
    results: list[str]
    operands: list[str]
    successors: list[str]
    attributes: dict[str, str] = field(default_factory=dict)
    regions: list[list[Block]] = field(default_factory=list)
    operand_types: list[Type] = field(default_factory=list)
    result_types: list[Type] = field(default_factory=list)

    def integer(self, attribute: str) -> int:
        return int(self.attributes[attribute].partition(":")[0])

    def integers(self, attribute: str) -> list[int]:
        return [int(number) for number in re.findall(r"-?\d+", self.attributes[attribute].partition(":")[2])]

    def string(self, attribute: str) -> str:
        """A string or a symbol, without its quotes and escapes."""
        text = self.attributes[attribute].removeprefix("@").strip('"').encode()
        plain = re.sub(rb"\\(\\|\w\w)", lambda m: m[1] if m[1] == b"\\" else bytes([int(m[1], 16)]), text)
        return plain.decode(errors="replace")

    def walk(self) -> Iterator[Operation]:
        """This operation and all those inside it."""
        yield self
        for region in self.regions:
            for block in region:
                for operation in block.operations:
                    yield from operation.walk()


def parse(text: str) -> Operation:
    """The module that `text` holds."""
    lines = (line.strip() for line in text.splitlines())
    code = (line for line in lines if line and not line.startswith("#"))
    return _operation(next(code), code)


@functools.cache
def signature(text: str) -> tuple[list[Type], list[Type]]:
    """The two sides of "(i32, i32) -> i1"."""
    inputs, outputs = (side.strip().removeprefix("(").removesuffix(")") for side in _split(text, "->"))
    return [_type(part) for part in _split(inputs, ",")], [_type(part) for part in _split(outputs, ",")]


def _operation(line: str, lines: Iterator[str]) -> Operation:
    head = _HEAD.fullmatch(line)
    if head is None:
        raise ValueError(f"not an operation: {line}")
    results, name, operands, successors, rest = head.groups("")
    operation = Operation(name, _results(results), _VALUE.findall(operands), _BLOCK.findall(successors))
    if rest.endswith("({"):
        rest = rest.removesuffix("({") + _read_regions(operation, lines)
    attributes, types = _cut(rest)
    operation.operand_types, operation.result_types = signature(types)
    operation.attributes = _attributes(attributes)
    return operation


@functools.cache
def _attributes(text: str) -> dict[str, str]:
    entries = (entry.partition(" = ") for group in _groups(text) for entry in _split(group, ","))
    return {key: value for key, _, value in entries}


def _cut(rest: str) -> tuple[str, str]:
    """Part the attributes from the types, where a string may look like either."""
    masked = re.sub(_STRING, lambda string: "_" * len(string[0]), rest).partition(" loc(")[0]
    start = masked.rindex(" : (")
    return rest[:start], rest[start + len(" : ") : len(masked)]


def _read_regions(operation: Operation, lines: Iterator[str]) -> str:
    """Read up to the line that closes the last region, and return the rest of that line."""
    operation.regions.append([])
    for line in lines:
        blocks = operation.regions[-1]
        if line.startswith("})"):
            return line.removeprefix("})")
        if line == "}, {":
            operation.regions.append([])
        elif line.startswith("^"):
            arguments = re.findall(r"(%[\w$.-]+): ", re.sub(_STRING, "", line))
            blocks.append(Block(_BLOCK.findall(line)[0], arguments))
        else:
            if not blocks:
                blocks.append(Block("^bb0"))
            blocks[-1].operations.append(_operation(line, lines))
    raise ValueError(f"{operation.name} does not end")


def _results(text: str) -> list[str]:
    """The text %a:2 defines %a#0 and %a#1."""
    names = []
    for part in _split(text, ","):
        name, _, count = part.partition(":")
        names += [f"{name}#{index}" for index in range(int(count))] if count else [name]
    return names


def _type(text: str) -> Type:
    tensor = _TENSOR.fullmatch(text)
    return Type(tensor[2], tuple(map(int, tensor[1].split("x")[:-1]))) if tensor else Type(text)


def _tokens(text: str) -> Iterator[tuple[re.Match[str], int]]:
    """Each bracket, comma and arrow, with the number of brackets around it."""
    depth = 0
    for token in _TOKEN.finditer(text):
        depth -= token[0] in ("]", ")", "}", ">")
        yield token, depth
        depth += token[0] in ("[", "(", "{", "<")


def _split(text: str, separator: str) -> list[str]:
    parts, start = [], 0
    for token, depth in _tokens(text):
        if token[0] == separator and not depth:
            parts.append(text[start : token.start()].strip())
            start = token.end()
    last = text[start:].strip()
    return [*parts, last] if last else parts


def _groups(text: str) -> Iterator[str]:
    """What stands in the braces of "<{properties}> {attributes}"."""
    start, level = None, 0
    for token, depth in _tokens(text):
        if token[0] == "{" and start is None:
            start, level = token.end(), depth
        elif token[0] == "}" and depth == level:
            yield text[start : token.start()]
            start = None
