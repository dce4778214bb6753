"""One process's summary: its totals by call path, and what is known of the process itself. It is plain data."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from nvtxbridge.report.model.hardware import Bound, Limit, Work, added, by_key
from nvtxbridge.report.model.inside import Counters, DeviceRegion
from nvtxbridge.report.model.keys import SYMBOL, Key, Site
from nvtxbridge.report.model.measures import Totals
from nvtxbridge.report.model.steps import Steps
from nvtxbridge.report.model.studies import Study
from nvtxbridge.report.model.windows import Window

if TYPE_CHECKING:
    from nvtxbridge.report.model.communication import Party

ROOT = -1
"""The parent of a call path that lies inside no other."""
MOST_RANKS = 1 << 20
"""A file that claims more ranks is not believed: a list of the missing ones would take gigabytes."""
_merge_bounds: Callable[[list[dict[Limit, Bound]]], dict[Limit, Bound]] = by_key(added)


class RankFigures(NamedTuple):
    """One path's figures in several processes, as columns. Those that the input lacks are empty."""

    rank: Sequence[int | None]
    calls: Sequence[int]
    total_ns: Sequence[int | None]
    """Without what is known to be communication."""
    gpu_ns: Sequence[int | None] = ()
    gpu_copy_ns: Sequence[int | None] = ()
    work: Sequence[Work | None] = ()


@dataclass(slots=True)
class CallPath:
    """A range under one chain of parents. The same chain may come more than once, as from several threads."""

    parent: int  # an earlier path's index, or ROOT
    key: Key
    totals: Totals
    site: Site | None = None
    thread: int | None = None
    ranks: RankFigures | None = None
    """Only where a reader has added several processes up."""


class Counter(NamedTuple):
    samples: int
    min: float
    max: float


class Gap(NamedTuple):
    """The time in no range between the end of one range and the begin of the next."""

    after: Key
    before: Key
    times: int
    total_ns: int


class Elapsed(NamedTuple):
    wall_ns: int
    """From the begin of the first range or launch to the end of the last range or GPU work."""
    unmarked_ns: int | None
    """The part of that in which no thread was in a range. None where the input cannot tell."""
    compiling_ns: int = 0
    """The part of it that went into compilation, however many threads took part."""


class Allocations(NamedTuple):
    """What one label did in one memory space."""

    label: str
    times: int
    again: int
    """How many of those times followed a free."""
    at_peak_bytes: int
    leaked_bytes: int
    """0 unless the process reached its end, where all should have been freed."""
    site: Site | None = None


class Memory(NamedTuple):
    space: str
    peak_bytes: int
    labels: list[Allocations]
    sites: list[Allocations]
    """The same, for each label and site."""
    rank: int | None = None
    """In a report: the rank that had the highest peak."""


class Since(NamedTuple):
    """Only what began with or after the `number`th range of this name, counting from 1."""

    name: str
    number: int


def names_meant(name: str, names: Collection[str]) -> set[str]:
    """Those that a name stands for. In a folded name, `#` is any number."""
    if "#" not in name:
        return {name}.intersection(names)
    pattern = re.compile(r"(?:#?\d+|#)".join(map(re.escape, name.split("#"))))
    return set(filter(pattern.fullmatch, names))


@dataclass(kw_only=True)
class Source:
    """A process, without its totals."""

    file: str
    format: str
    pid: int = 0
    program: str = ""
    host: str = ""
    run: str = ""
    repeat: int | None = None
    """Which of the run's repeats it belongs to."""
    rank: int | None = None
    ranks: int = 0
    origin_ns: int = 0
    """Since 1970."""
    identity: str = ""
    """Where several files may each hold one window of a process: the same in all of them."""
    is_worker: bool = False
    """It was forked, or started by multiprocessing."""
    is_helper: bool = False
    """Its role; see roles.py."""
    synced: bool = False
    has_tool_fences: bool = False
    """Another tool waited for the GPU around each kernel."""
    every: int | None = 1
    """One launch in so many was marked. None if not all were, and the file does not say how many."""
    has_metrics: bool = False
    """nsys sampled its GPU's counters."""
    is_finished: bool = True
    may_be_fork: bool = False
    """nsys traced forked processes too."""
    uses_gpu: bool | None = None
    """None where the file does not say."""
    idle_ns: int = 0
    """From the origin to the first range."""
    timeline_end_ns: int | None = None
    """From the origin to where the timeline was cut, if it was."""
    has_short_timeline: bool = False
    """It is a recording whose timeline is whole, and quick to read."""
    elapsed: Elapsed | None = None
    began_ns: int = 0
    """When the wall time began, since 1970."""
    knows_wall_time: bool = True
    """False for a file that has none. Otherwise `elapsed` is None only if nothing of the process is counted."""
    gpu_busy_ns: dict[int, int] = field(default_factory=dict)
    """By device: the part of the wall time in which any of its streams computed or copied for this process."""
    mpi_ns: int | None = None
    marker: str | None = None
    """The setting with which it ran."""
    window: Window | None = None
    """If only some steps of a longer job were collected."""
    steps: int = 0
    """How many steps its figures cover, if they cover only those."""
    edited_files: frozenset[str] = frozenset()
    """The source files that were newer than its binaries when its lines were looked up."""
    untraced_graph_ns: int = 0
    """The GPU time of graphs that were traced only as a whole."""
    since_found: int | None = None
    """When read with a `Since`: how many ranges of that name it has. With too few, nothing of it is counted."""

    @property
    def sampled(self) -> bool:
        return self.every != 1

    @property
    def wall_ns(self) -> int:
        return self.elapsed.wall_ns if self.elapsed else 0

    @property
    def ended_ns(self) -> int:
        return self.began_ns + self.wall_ns


@dataclass
class Process:
    source: Source
    paths: list[CallPath] = field(default_factory=list)
    labels: dict[Key, bytes] = field(default_factory=dict)
    frameworks: dict[Key, str] = field(default_factory=dict)
    domains: dict[Key, str] = field(default_factory=dict)
    # Percentages from Nsight Compute, each multiplied by its kernel's duration.
    weighted_metrics: dict[Key, dict[str, tuple[float, int]]] = field(default_factory=dict)
    counters: dict[str, Counter] = field(default_factory=dict)
    memory: list[Memory] = field(default_factory=list)
    device_regions: list[DeviceRegion] = field(default_factory=list)
    instruction_counters: Counters | None = None
    studies: list[Study] = field(default_factory=list)
    gaps: Iterable[Gap] = ()
    """Only those of the slowest process are read."""
    metadata: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)
    """Notes on anything that was dropped or merged. They make the gate refuse."""
    from_bridge: bool = True
    steps: Steps | None = None
    """Only where a timeline was read."""
    party: "Party | None" = None
    steady: "Process | None" = None
    """The same process within those steps, unless they are the whole run."""


def roll_up_gpu_time(paths: list[CallPath]) -> None:
    """Takes paths that hold only their own GPU time, and adds to each that of the paths below it."""
    for path in paths:
        path.totals.gpu_self_ns = path.totals.gpu_ns
    for path in reversed(paths):
        if path.parent != ROOT:
            time, copies = path.totals.gpu_ns, path.totals.gpu_copy_ns
            own = time if path.key.kind == SYMBOL else None  # a symbol is no range, so its parent is the innermost
            paths[path.parent].totals.add(Totals(gpu_ns=time, gpu_copy_ns=copies, gpu_self_ns=own))


def roll_up_work(paths: list[CallPath]) -> None:
    """The same for the work and its bounds, except that a range which states its work has just that."""
    states_it = [bool(path.totals.work and path.totals.work.is_given) for path in paths]
    for path in reversed(paths):
        work, bounds = path.totals.work, path.totals.bounds
        if (work or bounds) and path.parent != ROOT and not states_it[path.parent]:
            totals = paths[path.parent].totals
            if work:
                work = work._replace(is_given=False)
                totals.work = Work.merged([totals.work, work]) if totals.work else work
            if bounds:
                totals.bounds = _merge_bounds([totals.bounds or {}, bounds])
