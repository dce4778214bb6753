"""Reads the text of a module that XLA has optimized. Its instructions are in the order in which they run."""

import codecs
import contextlib
import functools
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

import nvtxbridge
from nvtxbridge.connectors.jax import operations
from nvtxbridge.connectors.jax.operations import Frame, Operation, Stack

_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) .*\{\n((?: .*\n)*)\}", re.MULTILINE)
_INSTRUCTION = re.compile(r"^ +(?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*)", re.MULTILINE)
_METADATA = re.compile(r'metadata=\{[^{}]*?op_name="([^"\\]*(?:\\.[^"\\]*)*)"(?:[^{}]*?stack_frame_id=(\d+))?')
_ESCAPE = re.compile(rb"""\\([0-3][0-7]{2}|x[0-9A-Fa-f]{2}|[nrt"'\\])""")  # Python would warn of some others
# JAX traces these helpers once, with the stack of whichever operation needed them first.
_SLICE_OF_SCAN = re.compile(r"while/body/jit\(dynamic_(update_)?index_in_dim\)")
_SELECT_OF_RULE = re.compile(r"jvp\(.*jit\(_where\)")


class Instruction(NamedTuple):
    name: str
    shape: str
    opcode: str
    details: str
    operation: Operation

    def computations(self, *roles: str) -> list[str]:
        """Those that it calls in these roles, such as `body`."""
        lists = (re.search(rf", {role}=(\{{[^}}]*\}}|%[^ ,]+)", self.details) for role in roles)
        return [name for found in lists if found for name in re.findall(r"%([^ ,}]+)", found[1])]

    @property
    def is_slice_of_scan(self) -> bool:
        return bool(_SLICE_OF_SCAN.search(self.details))


class Module(NamedTuple):
    name: str
    entry: str
    computations: dict[str, list[Instruction]]


@contextlib.contextmanager
def understood(whose: str) -> Iterator[None]:
    """Around all that relies on the text's form, which another version may change."""
    try:
        yield
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        raise nvtxbridge.Error(f"{whose}'s text of the module has an unknown form ({error!r:.200})") from error


def unescaped(text: str) -> str:
    return os.fsdecode(_ESCAPE.sub(lambda found: codecs.escape_decode(found[0])[0], os.fsencode(text)))


def _table(head: str, title: str) -> dict[int, str]:
    rows = re.search(rf"^{title}\n((?:\d.*\n)*)", head, re.MULTILINE)
    return {int(number): row for number, row in re.findall(r"(\d+) (.*)", rows[1] if rows else "")}


def _fields(row: str) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"(\w+)=(-?\d+)", row)}


def _stacks(head: str) -> dict[int, Stack]:
    files, functions = (
        {number: unescaped(row[1:-1]) for number, row in _table(head, title).items()}
        for title in ("FileNames", "FunctionNames")
    )
    frames = {}
    for number, row in _table(head, "FileLocations").items():
        at = _fields(row)
        file, function = files[at["file_name_id"]], functions[at["function_name_id"]]
        frames[number] = Frame(file, at["line"], function, (at["column"], at["end_column"]))
    links = {number: _fields(row) for number, row in _table(head, "StackFrames").items()}
    # The first frame has no parent. XLA prints that as 1, and so every parent's number is one too high.
    excess = links[1]["parent_frame_id"] if links else 0
    stacks: dict[int, Stack] = {0: ()}
    for number, link in links.items():
        stacks[number] = (frames[link["file_location_id"]], *stacks[link["parent_frame_id"] - excess])
    return {number: operations.without_repeats(stack) for number, stack in stacks.items()}


@understood("XLA")
def parse(text: str) -> Module:
    found = list(_COMPUTATION.finditer(text))
    title = re.match(r"HloModule ([^ ,]+).*is_scheduled=true", text)
    entry = next((computation[2] for computation in found if computation[1]), None)
    if not (title and entry):
        raise ValueError("it has no scheduled entry")
    stacks = _stacks(text[: found[0].start()])

    @functools.cache
    def operation(op_name: str, frame: str | None) -> Operation:
        is_borrowed = _SLICE_OF_SCAN.search(op_name) or _SELECT_OF_RULE.search(op_name)
        stack = stacks[int(frame)] if frame and not is_borrowed else ()
        return operations.named(unescaped(op_name))._replace(stack=stack)

    def instruction(name: str, shape: str, opcode: str, details: str) -> Instruction:
        metadata = _METADATA.search(details) if opcode != "parameter" else None
        return Instruction(name, shape, opcode, details, operation(*metadata.groups()) if metadata else Operation())

    computations = {each[2]: [instruction(*parts) for parts in _INSTRUCTION.findall(each[3])] for each in found}
    return Module(title[1], entry, computations)
