"""What a reader makes of one process: totals by call path, and a timeline that is read only on demand."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from nvtxbridge.report.model.timeline import Batch


class Key(NamedTuple):
    name: str
    kind: str


OUTSIDE = Key("(outside any range)", "none")


@dataclass(slots=True, kw_only=True)
class Totals:
    """Times are None where the input has none of their sort."""

    count: int = 0
    total_ns: int | None = None
    self_ns: int | None = None
    min_ns: int | None = None
    max_ns: int | None = None
    bytes: int = 0
    gpu_ns: int | None = None
    """Kernels and graphs launched in the range, or in a range inside it."""
    gpu_copy_ns: int | None = None
    """The same for copies and fills."""
    gpu_self_ns: int | None = None
    """Kernels and graphs for which this is the innermost range."""

    def add(self, other: "Totals") -> None:
        self.count += other.count
        self.bytes += other.bytes
        for name in ("total_ns", "self_ns", "gpu_ns", "gpu_copy_ns", "gpu_self_ns"):
            if (value := getattr(other, name)) is not None:
                setattr(self, name, (getattr(self, name) or 0) + value)
        if other.min_ns is not None and other.max_ns is not None:
            self.min_ns = other.min_ns if self.min_ns is None else min(self.min_ns, other.min_ns)
            self.max_ns = max(self.max_ns or 0, other.max_ns)

    @property
    def mean_ns(self) -> float | None:
        return self.total_ns / self.count if self.count and self.total_ns is not None else None

    @property
    def device_ns(self) -> int:
        return (self.gpu_ns or 0) + (self.gpu_copy_ns or 0)


class CallPath(NamedTuple):
    parent: int  # an earlier path's index, or -1
    key: Key
    totals: Totals


class Counter(NamedTuple):
    samples: int
    min: float
    max: float


@dataclass(kw_only=True)
class Source:
    """A process, without its totals."""

    file: str
    format: str
    pid: int = 0
    program: str = ""
    host: str = ""
    run: str = ""
    rank: int | None = None
    ranks: int = 0
    origin_ns: int = 0
    """Since 1970."""
    synced: bool = False
    sampled: bool = False
    idle_ns: int = 0
    """From the origin to the first range."""
    timeline: Callable[[], Iterator["Batch"]] = field(default=lambda: iter(()), repr=False)


@dataclass
class Process:
    source: Source
    paths: list[CallPath] = field(default_factory=list)
    labels: dict[Key, bytes] = field(default_factory=dict)
    frameworks: dict[Key, str] = field(default_factory=dict)
    # Percentages from Nsight Compute, each multiplied by its kernel's duration.
    weighted_metrics: dict[Key, dict[str, tuple[float, int]]] = field(default_factory=dict)
    counters: dict[str, Counter] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    from_bridge: bool = True


def roll_up_gpu_time(paths: list[CallPath]) -> None:
    """Takes paths that hold only their own GPU time, and adds to each that of the paths below it."""
    for path in paths:
        path.totals.gpu_self_ns = path.totals.gpu_ns
    for parent, _, totals in reversed(paths):
        if parent >= 0:
            paths[parent].totals.add(Totals(gpu_ns=totals.gpu_ns, gpu_copy_ns=totals.gpu_copy_ns))
