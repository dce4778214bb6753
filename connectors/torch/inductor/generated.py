"""Reads what Inductor keeps of a compiled graph, in its caches too: the Python code that launches the kernels, the
ATen graph as text, and a stack trace for each fused group. Lines in them may be stale, so only their text is read."""

from __future__ import annotations

import bisect
import dataclasses
import re
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import nvtxbridge

from . import operators, stacks

_COMMENT = re.compile(r"# .*Source Nodes: \[(.*)\], Original ATen: \[(.*)\]")
_KERNEL = re.compile(r"(\w+)\.run\(|(cpp_\w+)\(")
_LIBRARY = re.compile(r"(?:\w+ = )?(?:extern_kernels|torch\.ops\.\w+|aten)\.(\w+)[.\w]*\(")
_HELPER = re.compile(r"\w+\.copy_\(|\w+ = workspace_\d+\[")  # finishes the launch before it
_RESULT = re.compile(r"buf(\d+) = buf(\d+)\[")  # one of several
_BUFFER = re.compile(r"\bbuf(\d+)\b")
_WORD = re.compile(r"(?<![\w.])[A-Za-z_]\w*")

_PLACE = re.compile(r"File: .*?:\d+ in (\S+), code: (.*)")
_NODE = re.compile(r'(\w+)(?:: "[^"]*")? = (?:torch\.ops\.\w+\.(\w+))?([^;]*)')
_TYPE = re.compile(r': "[^"]*"')
_TUNING = 'r"""\nCompile-time auto-tuning block'


@dataclasses.dataclass
class Launch:
    line: int
    callee: str
    is_library: bool
    names: list[str]  # of Dynamo's operations, and of the nodes that the backward pass has added
    operators: list[str]  # of ATen, before they were decomposed
    arguments: set[str]
    reads: set[int]  # the numbers of buffers, which rise along the ATen graph
    writes: set[int]
    stacks: list[tuple[stacks.Frame, ...]]  # of the last node of each fused group
    helpers: list[int] = dataclasses.field(default_factory=list)  # further lines


class Node(NamedTuple):
    operator: str
    inputs: list[str]
    statement: tuple[str, str] | None


class Code(NamedTuple):
    functions: list[tuple[CodeType, list[int]]]  # with their lines
    launches: list[Launch]
    inputs: list[str]  # these three are the ATen graph
    nodes: dict[str, Node]
    outputs: list[str]


def _functions(call: Any) -> list[tuple[CodeType, list[int]]]:
    """`call`, and the functions for its partitions and subgraphs."""
    others = [value.__code__ for value in call.__globals__.values() if type(value) is FunctionType]
    codes = {id(code): code for code in (call.__code__, *others) if code.co_filename == call.__code__.co_filename}
    return [(code, sorted({line for _, _, line in code.co_lines() if line})) for code in codes.values()]


def _statements(source: list[str], lines: list[int]) -> Iterator[tuple[int, str]]:
    for line in range(lines[0], lines[-1] + 1):
        yield line, source[line - 1].strip()


def _listed(text: str) -> list[str]:
    return text.split(", ") if text else []


def _launches(source: list[str], lines: list[int], traces: list[tuple[int, str]], seen: set[int]) -> list[Launch]:
    launches: list[Launch] = []
    comment, taken = None, bisect.bisect_left(traces, (lines[0],))
    for line, text in _statements(source, lines):
        if text.startswith("#"):
            comment = _COMMENT.match(text) or comment
            continue
        kernel, library, result = _KERNEL.match(text), _LIBRARY.match(text), _RESULT.match(text)
        if launches and _HELPER.match(text):
            launches[-1].helpers.append(line)
        if not (kernel or library or result):
            continue
        first, taken = taken, bisect.bisect_left(traces, (line + 1,))
        own = [stacks.frames_of(trace) for _, trace in traces[first:taken]]
        # A C++ kernel is written out only when the next group has begun, whose trace thus comes before it.
        if first == taken and launches and launches[-1].callee.startswith("cpp_") and len(launches[-1].stacks) > 1:
            own = [launches[-1].stacks.pop()]
        buffers = set(map(int, _BUFFER.findall(text)))
        if result:
            for launch in launches[-1:]:
                launch.writes |= buffers - seen
        elif found := kernel or library:
            names, atens = (_listed(comment[1]), _listed(comment[2])) if comment else ([], [])
            atens = [name.rpartition(".")[2] for name in atens]
            callee, arguments = found[found.lastindex or 0], set(_WORD.findall(text))
            launches.append(
                Launch(line, callee, not kernel, names, atens, arguments, buffers & seen, buffers - seen, own)
            )
            comment = None
        seen |= buffers
    return launches


def _graph(text: str) -> tuple[list[str], dict[str, Node], list[str]]:
    """Without its subgraphs, which follow it."""
    head, _, body = text.partition("):\n")[2].partition("):\n")
    inputs = _WORD.findall(_TYPE.sub("", head).partition("(self")[2])
    nodes: dict[str, Node] = {}
    known, statement = set(inputs), None
    for line in map(str.strip, body.split("\n")):
        if line.startswith("#"):
            place = _PLACE.search(line)
            statement = stacks.statement(*place.groups()) if place else None
        elif line.startswith("return"):
            return inputs, nodes, _WORD.findall(line)[1:]
        elif found := _NODE.match(line):
            operator = found[2] or ("getitem" if found[3].endswith("]") else "")
            nodes[found[1]] = Node(operator, [word for word in _WORD.findall(found[3]) if word in known], statement)
            known.add(found[1])
    raise nvtxbridge.Error("Inductor prints its graphs in another way than expected")


def origin_of_view(nodes: dict[str, Node], name: str) -> str:
    """The value of which this one is a view, a copy or a cast."""
    while (node := nodes.get(name)) and node.inputs and operators.rank(node.operator) <= operators.COPY:
        name = node.inputs[0]
    return name


def read(compiled: Any) -> Code:
    text = compiled.source_code
    source, functions = text.split("\n"), _functions(compiled.current_callable)
    # Inductor puts this block in front after it has counted the lines.
    shift = text.count("\n", 0, text.index('\n"""\n') + 5) if text.startswith(_TUNING) else 0
    traces = [(line + shift, trace or "") for line, trace in compiled.cache_linemap or ()]
    seen: set[int] = set()
    by_start = sorted((lines for _, lines in functions))
    launches = [launch for lines in by_start for launch in _launches(source, lines, traces, seen)]
    commented = [launch for launch in launches if launch.callee.startswith("triton_") or launch.callee == "mm"]
    if commented and not any(launch.operators for launch in commented):
        raise nvtxbridge.Error("Inductor's code does not name the nodes of its kernels")
    return Code(functions, launches, *_graph(compiled.inductor_post_grad_graph_str))
