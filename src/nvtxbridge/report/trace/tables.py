"""The Trace: one process's events, in a form that is the same for every profiler.

A reader fills in the first columns of each table, and the passes add the others. Times are in ns from the process's
origin. A column that names a row of a table has NONE where there is no such row."""

# ruff: noqa: RUF009 (`column` returns a dataclass field)

import dataclasses
import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nvtxbridge.report.model.devices import Config, Device
from nvtxbridge.report.model.gpus import Gpu
from nvtxbridge.report.model.inside import Pass
from nvtxbridge.report.model.keys import COPY_TO_HOST, Frame, Key, Site
from nvtxbridge.report.model.process import Process
from nvtxbridge.report.model.workloads import Workload
from nvtxbridge.report.trace import storage
from nvtxbridge.report.trace.arrays import (
    EARLIEST,
    LATEST,
    NONE,
    Flags,
    Integers,
    Table,
    column,
    for_codes,
    joined,
    look_up,
    taken,
)
from nvtxbridge.report.trace.call_paths import PathTable
from nvtxbridge.report.trace.storage import by_block


class Nesting(enum.IntEnum):
    """How far a range can be trusted to nest. Of two that cross, the one with the higher value leaves the tree."""

    CERTAIN = 0
    """It is on the stack of the bridge, or of PyTorch's operators."""
    STACKED = 1
    """It is on another stack."""
    SPAN = 2
    """It is a start/end range."""
    NEVER = 3
    """It is a start/end range that ends on another thread."""


class Style(NamedTuple):
    """What the ranges with one name and one call site have in common."""

    key: Key
    site: Site | None = None
    nesting: Nesting = Nesting.CERTAIN
    framework: str = ""
    label: bytes | None = None
    """What the program called it, where that is not the name."""
    domain: str | None = None
    """Only for somebody else's NVTX range, whose kind is a guess. The default domain's name is empty."""

    @property
    def frame(self) -> Frame:
        return Frame(self.key, self.site)

    @property
    def is_collective_in_flight(self) -> bool:
        """The section in which Gloo works on a thread of its own."""
        return self.key.kind == "section" and self.key.is_communication


@dataclass
class Ranges(Table):
    """Ranges and marks on the host. One that never ended has an end before its start."""

    start: Integers = column()
    end: Integers = column()
    thread: Integers = column()
    style: Integers = column()
    value: Integers = column()
    """A copy's bytes. For a task's start/end range, its depth among those of its task and the tasks that made that."""

    is_loose: Flags = column()
    """It crosses another range, or ends on another thread. So it has no parent and no children."""
    parent: Integers = column()
    path: Integers = column()


class Role(enum.IntEnum):
    OTHER = 0
    LAUNCH = 1
    WAIT = 2
    ALLOCATE = 3
    FREE = 4
    COMMUNICATE = 5
    LAUNCH_GRAPH = 6
    INSTANTIATE_GRAPH = 7
    UPDATE_GRAPH = 8


@dataclass
class Calls(Table):
    """Calls into CUDA or MPI."""

    start: Integers = column()
    end: Integers = column()
    thread: Integers = column()
    correlation: Integers = column()
    """The work that the call launched has the same number. It is NONE for a call that has no number."""
    role: Integers = column()


class Action(enum.IntEnum):
    COLLECTIVE = 0
    SEND = 1
    RECEIVE = 2
    COMPLETE = 3
    BEGIN_GROUP = 4
    END_GROUP = 5


@dataclass
class Messages(Table):
    """Calls of MPI or of NCCL, with a row for each operation that a call begins or completes."""

    start: Integers = column()
    end: Integers = column()
    thread: Integers = column()
    name: Integers = column()
    """A place in `Trace.message_names`."""
    action: Integers = column()
    communicator: Integers = column()
    peer: Integers = column()
    bytes: Integers = column()
    """For a collective, what one rank gives to one other. Like the two before, it is NONE where it is unknown."""
    request: Integers = column()
    """MPI's handle, or the correlation of NCCL's kernel where the profiler tells that."""


class Communicator(NamedTuple):
    identity: str
    """The same in all of its processes."""
    size: int = 0
    rank: int | None = None
    """This process's, numbered as its peers are."""


KERNEL, GRAPH, COPY, FILL = range(4)
"""The sorts of work. A graph is one only if its nodes were not traced."""


class WorkName(NamedTuple):
    """What work is called if no range names it."""

    sort: int
    key: Key
    label: bytes | None = None
    """A kernel's whole symbol."""
    short: str = ""
    """What the profiler's own viewer calls it."""
    is_pageable: bool = False
    """A copy from or to host memory that is not pinned."""
    mangled: str = ""


@dataclass
class Work(Table):
    """Kernels, graphs, copies and fills on a device."""

    start: Integers = column()
    end: Integers = column()
    device: Integers = column()
    stream: Integers = column()
    correlation: Integers = column()
    name: Integers = column()
    """A key of `Trace.work_names`."""
    bytes: Integers = column()
    node: Integers = column()
    """Above 0 for a graph's node whose id is known."""
    blocks: Integers = column()
    config: Integers = column()
    """A place in `Trace.configs`, or NONE. Both columns are empty if the profiler does not tell a launch's size."""

    is_conditional: Flags = column()
    """It is in a loop or a branch of a graph."""
    sort: Integers = column()
    call: Integers = column()
    thread: Integers = column()
    """That of its call, or NONE."""
    launched: Integers = column()
    """When its call began or, without a call, it did."""
    made: Integers = column()
    made_on: Integers = column()
    """The moment and the thread of its call or, for a graph's node, of its capture. Few traces need them."""
    operation: Integers = column()
    """The operator that launched it. The column is empty if the trace has none."""
    owner: Integers = column()
    """The scope of the innermost range that it belongs to, or that of its instruction in a jitted function."""
    lacks_capture: Flags = column()
    """A graph replayed it, and the ranges in which it was captured are unknown."""
    scope: Integers = column()
    """Where it counts: its owner if that names it, and else a scope of its own inside that."""

    @property
    def computes(self) -> Flags:
        computes: Flags = (self.sort == KERNEL) | (self.sort == GRAPH)
        return computes


@dataclass
class Nodes(Table):
    """The moments at which the nodes of graphs were made. A copy of a node names its original."""

    time: Integers = column()
    thread: Integers = column()
    id: Integers = column()
    original: Integers = column()


@dataclass
class Scopes(Table):
    """What work can belong to. The ranges come first, in their order. After them come the ranges of a capture, once
    for each replay, and stand-ins for work that no range names."""

    parent: Integers = column()
    path: Integers = column()


def climb(scopes: Scopes, scope: Integers, *columns: Integers) -> Iterator[tuple[Integers, ...]]:
    """The scopes with their columns, and then those around them, level by level."""
    while len(scope):
        yield scope, *columns
        scope = scopes.parent[scope]
        if not (has_parent := scope != NONE).all():
            scope, columns = scope[has_parent], tuple(values[has_parent] for values in columns)


class Instruction(NamedTuple):
    """A fusion or a library's call in a compiled program."""

    name: str
    site: Site | None
    is_optional: bool
    """It may launch no kernel, as when it turns into a copy."""
    twins: int | None
    """Fusions with one number may share a symbol. A library's call has none."""
    prefix: str = ""
    """What the symbols of a call's kernels begin with, if that is known."""
    workload: Workload | None = None


class Loop(NamedTuple):
    steps: tuple["Step", ...]


class Either(NamedTuple):
    branches: tuple[tuple["Step", ...], ...]


Step = Instruction | Loop | Either


class Schedule(NamedTuple):
    """The order in which a program that XLA compiled launches its kernels."""

    names: tuple[str, ...]
    """Those that its calls may have."""
    steps: tuple[Step, ...]


class Samples(NamedTuple):
    """Of one counter."""

    name: str
    time: Integers
    value: NDArray[np.float64]


@dataclass
class GpuSamples(Table):
    """The means of a GPU's counters over periods of time, in percent."""

    start: Integers
    end: Integers
    memory: Integers
    issue: Integers
    tensor: Integers


class Overhead(NamedTuple):
    """About what the profiler adds to the program for each event, in ns."""

    range_ns: int = 0
    call_ns: int = 0
    """For any but a wait."""
    node_ns: int = 0


@dataclass
class Trace:
    process: Process
    """What is known apart from the events. The passes add their notes and the totals."""
    ranges: Ranges = field(default_factory=Ranges)
    styles: dict[int, Style] = field(default_factory=dict)
    calls: Calls = field(default_factory=Calls)
    work: Work = field(default_factory=Work)
    work_names: dict[int, WorkName] = field(default_factory=dict)
    nodes: Nodes = field(default_factory=Nodes)
    mpi_calls: Messages = field(default_factory=Messages)
    nccl_calls: Messages = field(default_factory=Messages)
    message_names: list[str] = field(default_factory=list)
    communicators: list[Communicator] = field(default_factory=list)
    samples: list[Samples] = field(default_factory=list)
    device_passes: list[Pass] = field(default_factory=list)
    schedules: list[Schedule] = field(default_factory=list)
    thread_names: dict[int, str] = field(default_factory=dict)
    gpus: dict[int, Gpu] = field(default_factory=dict)
    """By the number under which the process knows each device, as far as the profiler tells them apart."""
    has_gpu_times: bool = False
    """The profile has GPU work, if not of this process."""
    began_late: bool = False
    """The program ran before the collection began."""
    overhead: Overhead = Overhead()
    device: Device | None = None
    """The model of its GPUs, unless that is unknown or they differ."""
    configs: list[Config] = field(default_factory=list)
    gpu_samples: dict[int, GpuSamples] = field(default_factory=dict)
    foreign_work: dict[int, tuple[Integers, Integers]] = field(default_factory=dict)
    """When other processes of the profile used a GPU. These two go by device."""

    by_shape: bool = False
    operations: Ranges = field(default_factory=Ranges)
    """The operators whose work is known, and the moments at which ranges state theirs. A reader gives them as marks."""
    workloads: dict[int, Workload] = field(default_factory=dict)
    """By the style of an operation."""
    stated: list[tuple[Integers, Integers]] = field(default_factory=list)
    """Scopes whose workloads a compiler has told, with those."""
    replayed: list[tuple[Integers, Integers]] = field(default_factory=list)
    """The scopes of graphs' replays, with the ranges that they repeat."""
    stack_samples: Ranges = field(default_factory=Ranges)
    """Looks at the host's stack, in order. A reader gives them among the ranges."""
    sampled: dict[int, Frame] = field(default_factory=dict)
    """What they found, by style."""
    stacks: dict[int, slice] = field(default_factory=dict)
    """Each thread's rows of the ranges. Those of a thread that worked for it are among them, and keep their own
    `thread`. Its calls, work and nodes get the thread whose stack it is."""
    nested: dict[int, tuple[Integers, Integers]] = field(default_factory=dict)
    """For each stack that has loose ranges: the places of the others in it, and their starts."""
    paths: PathTable = field(default_factory=PathTable)
    scopes: Scopes = field(default_factory=Scopes)
    cutoff: int = EARLIEST
    until: int = LATEST
    """Only what began from the cutoff on, and before this, is counted."""
    extent: tuple[int, int] | None = None
    """The wall time, where steps set it."""

    def store(self) -> None:
        """Moves the long columns out of memory."""
        for table in (self.ranges, self.calls, self.work, self.operations, self.scopes):
            table.store()
        storage.release()

    def by_blocks_of_work(self) -> Iterator["Trace"]:
        """Views that each have a block of the work, and everything else whole."""
        if len(self.work) <= storage.BLOCK:
            return iter([self])
        return (dataclasses.replace(self, work=work) for work in self.work.in_blocks())

    def ranges_where(self, test: Callable[[Style], object], rows: slice | Integers = slice(None)) -> Flags:
        found: Flags = for_codes(lambda style: bool(test(style)), self.styles, self.ranges.style[rows], bool)
        return found

    def work_where(self, test: Callable[[WorkName], object]) -> Flags:
        found: Flags = for_codes(lambda name: bool(test(name)), self.work_names, self.work.name, bool)
        return found

    def work_owned_by(self, test: Callable[[Key], bool]) -> Flags:
        is_its_path = np.array([test(path.key) for path in self.paths], bool)
        found: Flags = by_block(lambda owner: look_up(is_its_path, self.path_of(owner), False), self.work.owner)
        return found

    @property
    def has_window(self) -> bool:
        return (self.cutoff, self.until) != (EARLIEST, LATEST)

    def counts(self, starts: Integers) -> Flags:
        if not self.has_window:
            return np.ones(len(starts), bool)
        found: Flags = by_block(lambda some: (some >= self.cutoff) & (some < self.until), starts)
        return found

    @property
    def is_work_counted(self) -> Flags:
        return self.counts(self.work.launched)

    @property
    def is_work_of_compiler(self) -> Flags:
        """Its trial runs, as when it tunes a kernel."""
        return self.work_owned_by(lambda key: key.kind == "compile")

    @property
    def is_work_communication(self) -> Flags:
        return self.work_where(lambda name: name.key.is_communication)

    @property
    def is_call_waiting(self) -> Flags:
        is_wait: Flags = self.calls.role == Role.WAIT
        copies = taken(self.work.call, self.work_where(lambda name: name.key == COPY_TO_HOST))
        is_wait[copies[copies != NONE]] = True
        return is_wait

    def path_of(self, scopes: Integers) -> Integers:
        paths: Integers = look_up(self.scopes.path, scopes)
        return paths

    def add_scopes(self, parent: Integers, path: Integers) -> Integers:
        """Returns their rows."""
        self.scopes = joined([self.scopes, Scopes(*(values.astype(np.int32, copy=False) for values in (parent, path)))])
        rows: Integers = storage.stored(np.arange(len(self.scopes) - len(path), len(self.scopes), dtype=np.int32))
        return rows
