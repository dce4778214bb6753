"""Reads what Inductor keeps of a compiled graph, in its caches too: the Python code that launches the kernels, the
ATen graph as text, and a stack trace for each fused group. Lines in them may be stale, so only their text is read."""

from __future__ import annotations

import bisect
import dataclasses
import re
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import nvtxbridge

from . import operators, stacks
from .stacks import Frame

Functions = list[tuple[CodeType, list[int]]]
"""Each with its lines."""

_COMMENT = re.compile(r"# .*Source Nodes: \[(.*)\], Original ATen: \[(.*)\]")
_KERNEL = re.compile(r"(\w+)\.run\(|(cpp_\w+)\(")
_LIBRARY = re.compile(r"(?:\w+ = )?(?:extern_kernels|torch\.ops\.\w+|aten)\.(\w+)[.\w]*\(")
_WRAPPED = re.compile(r"\w+_rng_state\(.*?torch\.ops\.\w+\.(\w+)")  # a random operator in a checkpoint
_HELPER = re.compile(r"\w+\.copy_\(|\w+ = workspace_\d+\[")  # finishes the launch before it
_RESULT = re.compile(r"buf(\d+) = buf(\d+)\[")  # one of several
_OUTPUT = re.compile(r"^buf(\d+) = |\bout=buf(\d+)")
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
    stacks: list[tuple[Frame, ...]] = dataclasses.field(default_factory=list)  # of the last node of each fused group
    helpers: list[int] = dataclasses.field(default_factory=list)  # further lines

    @property
    def kind(self) -> str:
        """Of a Triton kernel: "poi" for pointwise, "red" or "per" for a reduction, "tem" for a template, and others."""
        return self.callee.split("_")[1] if self.callee.startswith("triton_") else ""


class Node(NamedTuple):
    operator: str
    inputs: list[str]
    statement: tuple[str, str] | None


class Code(NamedTuple):
    functions: Functions
    launches: list[Launch]
    inputs: list[str]  # these three are the ATen graph
    nodes: dict[str, Node]
    outputs: list[str]


def _functions(call: Any) -> Functions:
    """`call`, and the functions for its partitions and subgraphs."""
    others = [value.__code__ for value in call.__globals__.values() if type(value) is FunctionType]
    codes = {id(code): code for code in (call.__code__, *others) if code.co_filename == call.__code__.co_filename}
    return [(code, sorted({line for _, _, line in code.co_lines() if line})) for code in codes.values()]


def _listed(text: str) -> list[str]:
    return text.split(", ") if text else []


def _launch(line: int, text: str, comment: re.Match[str] | None, seen: set[int]) -> Launch | None:
    kernel, library = _KERNEL.match(text), _LIBRARY.match(text)
    if not (found := kernel or library):
        return None
    callee, names = found[found.lastindex or 0], _listed(comment[1]) if comment else []
    if wrapped := _WRAPPED.search(text):
        callee, names = wrapped[1], []  # they are only those of its inputs
    atens = [name.rpartition(".")[2] for name in _listed(comment[2])] if comment else []
    buffers, output = set(map(int, _BUFFER.findall(text))), library and _OUTPUT.search(text)
    writes = {int(output[output.lastindex or 0])} if output else buffers - seen
    return Launch(line, callee, not kernel, names, atens, set(_WORD.findall(text)), buffers - writes, writes)


def _launches(source: list[str], lines: list[int], traces: list[tuple[int, str]], seen: set[int]) -> list[Launch]:
    """Those of one function. A buffer is written where it is first `seen`."""
    launches: list[Launch] = []
    comment, taken = None, bisect.bisect_left(traces, (lines[0],))
    for line in range(lines[0], lines[-1] + 1):
        text = source[line - 1].strip()
        if text.startswith("#"):
            comment = _COMMENT.match(text) or comment
            continue
        if launches and _HELPER.match(text):
            launches[-1].helpers.append(line)
        launch, result = _launch(line, text, comment, seen), _RESULT.match(text)
        if not (launch or result):
            continue
        first, taken = taken, bisect.bisect_left(traces, (line + 1,))
        own = [stacks.frames_of(trace) for _, trace in traces[first:taken]]
        # A C++ kernel is written out only when the next group has begun, whose trace thus comes before it.
        if not own and launches and launches[-1].callee.startswith("cpp_") and len(launches[-1].stacks) > 1:
            own = [launches[-1].stacks.pop()]
        seen.update(map(int, _BUFFER.findall(text)))
        if launch:
            launch.stacks, comment = own, None
            launches.append(launch)
        elif result and (maker := next((one for one in reversed(launches) if int(result[2]) in one.writes), None)):
            maker.writes.add(int(result[1]))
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


def with_sources(nodes: dict[str, Node], name: str) -> list[str]:
    """The value, and in turn those of which it is a view, a copy or a cast."""
    found = [name]
    while (node := nodes.get(found[-1])) and node.inputs and operators.rank(node.operator) <= operators.COPY:
        found.append(node.inputs[0])
    return found


def read(compiled: Any) -> Code:
    text = compiled.source_code
    source, functions = text.split("\n"), _functions(compiled.current_callable)
    # Inductor puts this block in front after it has counted the lines.
    shift = text.count("\n", 0, text.index('\n"""\n') + 5) if text.startswith(_TUNING) else 0
    traces = [(line + shift, trace or "") for line, trace in compiled.cache_linemap or ()]
    seen: set[int] = set()
    by_start = sorted((lines for _, lines in functions))
    launches = [launch for lines in by_start for launch in _launches(source, lines, traces, seen)]
    if any(launch.kind in ("poi", "red") or launch.callee == "mm" for launch in launches) and not _COMMENT.search(text):
        raise nvtxbridge.Error("Inductor's code does not name the nodes of its kernels")
    return Code(functions, launches, *_graph(compiled.inductor_post_grad_graph_str))
