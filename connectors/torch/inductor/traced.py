"""Reads the graph that Dynamo has just traced, whose lines and modules are those of the running program."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from . import operators
from .stacks import Frame, frames_of, unresumed

Line = tuple[str, int, str]

_TORCH = f"{torch.__path__[0]}/"


class Operation(NamedTuple):
    name: str
    operator: str  # such as "linear"
    stack: tuple[Frame, ...]  # innermost first
    lines: tuple[Line, ...]  # those outside PyTorch, as a report spells them
    modules: tuple[str, ...]  # outermost first
    checkpoint: int  # the number of the one that it is in, or 0
    is_unordered: bool  # in a branch, or in a function with a backward pass of its own


class Graph(NamedTuple):
    operations: list[Operation]  # in the order in which they run
    readers: list[list[int]]  # for each input, the operations that read it or a view of it
    are_parameters: list[bool]  # for each input


class _Functions:
    """A stack trace has `forward` where a running frame has `Block.forward`."""

    def __init__(self) -> None:
        self._codes = collections.defaultdict(set)
        for code in getattr(torch._guards.TracingContext.try_get(), "traced_code", ()):
            self._codes[code.co_filename].add((code.co_firstlineno, code.co_name, getattr(code, "co_qualname", "")))

    def line(self, frame: Frame) -> Line:
        names = [
            (first, whole)
            for first, name, whole in self._codes[frame.file]
            if first <= frame.line and unresumed(name) == frame.function
        ]
        return frame.file, frame.line, unresumed(max(names)[1]) or frame.function if names else frame.function


def _operator(node: Any) -> str:
    name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
    return str(name).partition(".")[0]


def _flattened(module: Any, checkpoint: int = 0, is_unordered: bool = False) -> Iterator[tuple[Any, int, bool, Any]]:
    """The nodes, with those of a subgraph in place of the node that calls it. Last comes the node whose modules count:
    a subgraph that is called from several places has those of the first."""
    for node in module.graph.nodes:
        if not node.op.startswith("call"):
            continue
        is_checkpoint = "checkpoint" in _operator(node)
        for argument in node.all_input_nodes:
            inner = getattr(module, argument.target, None) if argument.op == "get_attr" else None
            if isinstance(inner, torch.fx.GraphModule):
                is_repeated = _operator(node) == "invoke_subgraph"
                number = id(node) if is_checkpoint else checkpoint
                for found in _flattened(inner, number, is_unordered or not is_checkpoint):
                    yield (*found[:3], node) if is_repeated else found
        yield node, checkpoint, is_unordered, node


def read(module: Any, modules_of: Callable[[Mapping[str, Any]], tuple[str, ...]]) -> Graph:
    functions = _Functions()
    operations: list[Operation] = []
    stacks: dict[str, tuple[tuple[Frame, ...], tuple[Line, ...]]] = {}
    inputs = [node for node in module.graph.nodes if node.op == "placeholder"]
    readers: list[list[int]] = [[] for _ in inputs]
    positions = {node.name: position for position, node in enumerate(inputs)}  # subgraphs keep these names
    viewed: dict[Any, set[int]] = {}
    for node, checkpoint, is_unordered, caller in _flattened(module):
        text, operator = node.meta.get("stack_trace") or "", _operator(node)
        if text not in stacks:
            stack = frames_of(text)
            stacks[text] = stack, tuple(functions.line(frame) for frame in stack if not frame.file.startswith(_TORCH))
        read_inputs: set[int] = set()
        for argument in node.all_input_nodes:
            is_input = argument.op == "placeholder" and argument.name in positions
            read_inputs |= {positions[argument.name]} if is_input else viewed.get(argument, set())
        if operators.rank(operator) <= operators.COPY:
            viewed[node] = read_inputs
        if any(argument.op == "get_attr" for argument in node.all_input_nodes) and "checkpoint" in operator:
            continue  # it computes nothing itself
        for position in read_inputs:
            readers[position].append(len(operations))
        modules = modules_of(caller.meta.get("nn_module_stack") or {})
        operations.append(Operation(node.name, operator, *stacks[text], modules, checkpoint, is_unordered))
    are_parameters = [isinstance(node.meta.get("example_value"), torch.nn.Parameter) for node in inputs]
    return Graph(operations, readers, are_parameters)
