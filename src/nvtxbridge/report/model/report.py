"""The one model that all readers fill and all writers print."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from nvtxbridge import _native
from nvtxbridge._messages import decode
from nvtxbridge.report.model.process import OUTSIDE, Counter, Key, Source, Totals


class Balance(NamedTuple):
    """One name's time on each rank. A rank without the name counts as 0."""

    clock: str  # "gpu" or "host"
    by_rank: dict[int, int]

    @property
    def min_ns(self) -> int:
        return min(self.by_rank.values())

    @property
    def max_ns(self) -> int:
        return max(self.by_rank.values())

    @property
    def mean_ns(self) -> float:
        return sum(self.by_rank.values()) / len(self.by_rank)

    @property
    def imbalance(self) -> float:
        """max / mean - 1: what the slowest rank adds to an even split."""
        return self.max_ns / self.mean_ns - 1 if self.max_ns else 0.0

    @property
    def slowest_rank(self) -> int:
        return max(self.by_rank, key=self.by_rank.__getitem__)


@dataclass(slots=True, kw_only=True)
class Row(Totals):
    """One name and kind, over all inputs."""

    name: str
    kind: str
    framework: str = ""
    balance: Balance | None = None
    """Only with several ranks."""
    metrics: dict[str, float] = field(default_factory=dict)
    """From Nsight Compute: compute_percent, memory_percent and occupancy_percent."""
    _label: bytes | None = field(default=None, repr=False)

    @property
    def full_name(self) -> str:
        if self._label is None:
            return self.name
        return decode(self._label if _native.missing else _native.name_of(self._label, "full"))


@dataclass(slots=True, kw_only=True)
class Node(Totals):
    """One name under one chain of parents."""

    key: Key
    children: dict[Key, "Node"] = field(default_factory=dict)
    _inner_ns: int = 0

    @property
    def extent_ns(self) -> int:
        """Its host time or, for a range that never ended, that of the ranges inside it."""
        return max(self.total_ns or 0, self._inner_ns)


@dataclass
class Report:
    rows: list[Row]
    """Costliest first."""
    notes: list[str]
    """What a reader of the figures should know, such as a killed process or a missing rank."""
    ranks: list[int]
    missing_ranks: list[int]
    counters: dict[str, Counter]
    metadata: dict[str, str]
    kernel_balance: Balance | None
    """Over all kernels, or all regions where there are none. Waiting in a fence is not work."""
    tree: Node = field(repr=False)
    sources: list[Source] = field(repr=False)
    from_bridge: bool = field(repr=False)

    @property
    def has_gpu_times(self) -> bool:
        return any(row.gpu_ns is not None for row in self.rows)

    @property
    def has_host_times(self) -> bool:
        return any(row.total_ns is not None for row in self.rows)

    @property
    def device_ns(self) -> int:
        """All of the GPU's time. The rows' would count it again for each range around a launch."""
        return sum(node.device_ns for node in self.tree.children.values())

    @property
    def named_share(self) -> float | None:
        """The part of the GPU's time that was launched inside some range."""
        everything = self.device_ns
        outside = self.tree.children.get(OUTSIDE)
        return 1 - (outside.device_ns if outside else 0) / everything if everything else None

    def walk(self) -> Iterator[tuple[int, Node]]:
        """The call tree, depth first and costliest first."""
        stack = [(-1, self.tree)]
        while stack:
            depth, node = stack.pop()
            if depth >= 0:
                yield depth, node
            children = sorted(node.children.values(), key=lambda child: (child.device_ns, child.extent_ns))
            stack += [(depth + 1, child) for child in children]

    def __str__(self) -> str:
        from nvtxbridge.report.writers import as_text

        return as_text(self, "table").rstrip("\n")

    def _repr_html_(self) -> str:
        from nvtxbridge.report.writers.table import as_html

        return as_html(self)
