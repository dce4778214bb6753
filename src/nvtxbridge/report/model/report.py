"""A run: the summaries of its processes, added up."""

import collections
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.model import inside, launches
from nvtxbridge.report.model.balance import Balance
from nvtxbridge.report.model.diagnosis import Diagnosis, Finding
from nvtxbridge.report.model.gpus import GpuUsage
from nvtxbridge.report.model.keys import OUTSIDE, SYMBOL, Key
from nvtxbridge.report.model.measures import Row, Totals, merged
from nvtxbridge.report.model.paths import MergedPath
from nvtxbridge.report.model.process import ROOT, CallPath, Counter, Gap, Memory, Source
from nvtxbridge.report.model.steps import Steps
from nvtxbridge.report.model.studies import Study

if TYPE_CHECKING:
    from nvtxbridge.report.model.communication import Collective, RankSteps

__all__ = ["Balance", "Names", "Node", "Report", "Row"]


@dataclass(slots=True, kw_only=True)
class Node(Totals):
    """One name under one chain of parents."""

    key: Key
    children: dict[Key, "Node"] = field(default_factory=dict)
    inner_ns: int = 0
    """The host time of the ranges inside it."""
    helper_ns: int = 0
    """What ran in helpers: their GPU time in a report that has GPU times, and else their host time."""

    @property
    def extent_ns(self) -> int:
        """Its host time or, for a range that never ended, that of the ranges inside it."""
        return max(self.total_ns or 0, self.inner_ns)


@dataclass
class Names:
    """What the readers know of each name, beside its totals."""

    labels: dict[Key, bytes] = field(default_factory=dict)
    frameworks: dict[Key, str] = field(default_factory=dict)
    weighted_metrics: dict[Key, dict[str, tuple[float, int]]] = field(default_factory=dict)
    folded: dict[Key, Key] = field(default_factory=dict)
    """The name under which each member of a numbered family is shown. The paths have those names already."""
    domains: dict[Key, str] = field(default_factory=dict)
    """The NVTX domain of each range that the bridge did not make."""
    instances: dict[Key, Key] = field(default_factory=dict)
    """The label that each instance belongs to, in a report whose rows were split by them."""
    studies: dict[str, list[Study]] = field(default_factory=dict)
    """Nsight Compute's, by mangled name."""

    def add_metrics(self, key: Key, metrics: dict[str, tuple[float, int]]) -> None:
        sums = self.weighted_metrics.setdefault(key, {})
        for metric, (weighted, weight) in metrics.items():
            before = sums.get(metric, (0.0, 0))
            sums[metric] = (before[0] + weighted, before[1] + weight)


@dataclass
class Report:
    rows: list[Row] = field(default_factory=list)
    """Costliest first."""
    notes: list[str] = field(default_factory=list)
    """What a reader of the figures should know, such as a killed process or a missing rank."""
    ranks: list[int] = field(default_factory=list)
    missing_ranks: list[int] = field(default_factory=list)
    counters: dict[str, Counter] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)
    kernel_balance: Balance | None = None
    """Over all kernels, or all regions where there are none. Waiting in a fence is not work."""
    kernel_launches: dict[int, int] = field(default_factory=dict, repr=False)
    """How many kernels each rank has, if their times are uneven."""
    collectives: list["Collective"] = field(default_factory=list)
    """The longest first."""
    rank_steps: list["RankSteps"] = field(default_factory=list, repr=False)
    """Of `steps`, if it is known how long the ranks wait for each other."""
    kernels: list[Row] = field(default_factory=list)
    """GPU kernels that no kernel range names, by their own symbol and the range around them. Costliest first."""
    transfers: list[Row] = field(default_factory=list)
    """The same for copies and fills."""
    losses: list[str] = field(default_factory=list)
    """The notes which say that something was dropped, merged or unreadable."""
    memory: list[Memory] = field(default_factory=list)
    gpus: list[GpuUsage] = field(default_factory=list)
    diagnosis: Diagnosis = field(default_factory=Diagnosis, repr=False)
    gaps: list[Gap] = field(default_factory=list, repr=False)
    """Those of the slowest process."""
    repeats: list["Report"] = field(default_factory=list, repr=False)
    """A report of each repeat, if the run was repeated."""
    steps: Steps | None = field(default=None, repr=False)
    """Those that its figures cover, if they are divided into parts."""
    steady: "Report | None" = field(default=None, repr=False)
    """The main processes within the steady steps or, without a loop, from their first real work."""
    shows_whole_run: bool = False
    """The table, the tree, the page and a comparison do not use `steady`."""
    samples: list[CallPath] = field(default_factory=list, repr=False)
    """A recording's totals of the looks at the stack."""
    by: str = "name"
    sources: list[Source] = field(default_factory=list, repr=False)
    from_bridge: bool = field(default=True, repr=False)
    paths: list[MergedPath] = field(default_factory=list, repr=False)
    names: Names = field(default_factory=Names, repr=False)
    measured_regions: list[inside.DeviceRegion] = field(default_factory=list, repr=False)
    instruction_counters: inside.Counters = field(default_factory=lambda: inside.Counters([], []), repr=False)

    def __getitem__(self, name: str | tuple[str, str]) -> Row:
        """The row with this name, or this name and kind. Raises KeyError if there is none, or more than one."""
        found = [row for row in self.all_rows if name in (row.name, row.key)]
        if len(found) > 1:
            kinds = sorted({row.kind for row in found})
            remedy = f"give its kind too, as in report[{name!r}, {kinds[0]!r}]" if kinds[1:] else "pick from the list"
            raise KeyError(f"{len(found)} rows are called {name}; {remedy}")
        if not found:
            raise KeyError(name)
        return found[0]

    def __contains__(self, name: object) -> bool:
        return any(name in (row.name, row.key) for row in self.all_rows)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    @property
    def findings(self) -> list[Finding]:
        return self.diagnosis.findings

    @property
    def shown(self) -> "Report":
        return self if self.shows_whole_run or not self.steady else self.steady

    @property
    def loop(self) -> Steps | None:
        """Its steps, if it has a loop and covers only those."""
        return self.steps if self.steps and self.steps.marker else None

    @property
    def all_rows(self) -> list[Row]:
        return [*self.rows, *self.kernels, *self.transfers]

    @functools.cached_property
    def has_gpu_times(self) -> bool:
        return any(row.gpu_ns is not None for row in self.rows)

    @functools.cached_property
    def has_host_times(self) -> bool:
        return any(row.total_ns is not None for row in self.rows)

    @functools.cached_property
    def launches(self) -> frozenset[Key]:
        """The kernels whose host time is only that of their launch."""
        return launches.among((path.key for path in self.paths), self.names.frameworks, self.main_sources)

    @functools.cached_property
    def main_sources(self) -> list[Source]:
        return [source for source in self.sources if not source.is_helper]

    def shown_kind(self, key: Key) -> str:
        """Where a kernel has no GPU time to show, its launch must not pass for it."""
        return f"{key.kind} launch" if key in self.launches and not self.has_gpu_times else key.kind

    @property
    def layout(self) -> str:
        """Which columns suit it: `gpu` for GPU and host times, `ncu` for Nsight Compute, and `host` for host times."""
        if not self.has_gpu_times:
            return "host"
        return "ncu" if all(source.format == "ncu" for source in self.sources) else "gpu"

    @functools.cached_property
    def slowest(self) -> Source | None:
        """The main process with the longest wall time. None unless all that have ranges have a wall time."""
        if not all(source.knows_wall_time for source in self.main_sources):
            return None
        return max((source for source in self.main_sources if source.elapsed), key=lambda s: s.wall_ns, default=None)

    @property
    def wall_ns(self) -> int | None:
        """That of the slowest main process."""
        return self.slowest.wall_ns if self.slowest else None

    @property
    def unmarked_ns(self) -> int | None:
        """The part of the wall time that is in no range."""
        return self.slowest.elapsed.unmarked_ns if self.slowest and self.slowest.elapsed else None

    @functools.cached_property
    def whole_ns(self) -> int:
        """What shares are of. Rows add processes up, so this adds up the main ones' wall times. Nsight Compute has
        none, and there it is all of the GPU's time. It is 0 where there is no such whole."""
        if self.sources and all(source.format == "ncu" for source in self.sources):
            return sum(path.totals.device_ns for path in self.paths if path.parent == ROOT)
        return sum(source.wall_ns for source in self.main_sources) if self.slowest else 0

    def lifetime_ns(self, source: Source) -> int:
        """A helper's ranges may be far apart from those of the run, so it counts as running all the time."""
        return max(source.wall_ns, self.wall_ns or 0) if source.is_helper and source.elapsed else source.wall_ns

    @functools.cached_property
    def helpers_whole_ns(self) -> int:
        """What the share of a name is of if only helpers have it."""
        return sum(self.lifetime_ns(source) for source in self.sources if source.is_helper) if self.slowest else 0

    @property
    def device_ns(self) -> int:
        """All of the GPU's time but NCCL's. The rows' would count it again for each range around a launch."""
        outermost = (path for path in self.paths if path.parent == ROOT)
        return sum(path.totals.device_work_ns for path in outermost) if self.has_gpu_times else 0

    @property
    def slowest_rank(self) -> int | None:
        """The one with the most work. Waiting for another rank is none."""
        if ranks := [each for each in (self.steady or self).rank_steps if each.rank is not None]:
            return max(ranks, key=lambda each: each.work_ns).rank
        return self.kernel_balance.slowest_rank if self.kernel_balance else None

    @property
    def named_share(self) -> float | None:
        """The part of the GPU's time that was launched inside some range."""
        everything = self.device_ns
        outside = sum(path.totals.device_work_ns for path in self.paths if path.key == OUTSIDE)
        return 1 - outside / everything if everything else None

    @functools.cached_property
    def _kernel_ranks(self) -> dict[Key, int]:
        rows = sorted((row for row in self.all_rows if row.kind in (*KERNEL_KINDS, SYMBOL)), key=lambda r: -r.cost_ns)
        return {key: rank for rank, key in enumerate(dict.fromkeys(row.key for row in rows))}

    def _kernel_rank(self, kernel: Key) -> int:
        return self._kernel_ranks.get(kernel, len(self._kernel_ranks))

    @functools.cached_property
    def kernel_lines(self) -> list[inside.KernelLine]:
        """From Nsight Compute: the source lines inside each kernel, the costliest kernel's first."""
        return sorted(inside.by_line(self.instruction_counters.costs), key=lambda line: self._kernel_rank(line.kernel))

    @functools.cached_property
    def device_regions(self) -> list[inside.DeviceRegion]:
        """The named regions inside each kernel, the costliest kernel's first."""

        @functools.cache
        def shown_as(kernel: Key) -> Key:
            return inside.matching_kernel(kernel, self._kernel_ranks)

        regions = inside.summed(self.measured_regions, shown_as) + inside.by_region(self.instruction_counters.costs)
        return inside.in_tree_order(sorted(regions, key=lambda region: self._kernel_rank(region.kernel)))

    @functools.cached_property
    def tree(self) -> Node:
        places: dict[tuple[int, Key], int] = {}
        members: dict[int, list[MergedPath]] = collections.defaultdict(list)
        place_of = {ROOT: ROOT}
        for index, path in enumerate(self.paths):
            place_of[index] = places.setdefault((place_of[path.parent], path.key), len(places))
            members[place_of[index]].append(path)
        nodes = {ROOT: Node(key=Key("", ""))}
        leaves_out = self.loop or (self.steps and self.steps.left_out_ns)
        for (parent, key), place in places.items():
            node = Node(key=key, **merged([path.totals for path in members[place]]))
            helpers = (path.totals for path in members[place] if path.is_helper)
            node.helper_ns = sum(part.device_ns if self.has_gpu_times else part.total_ns or 0 for part in helpers)
            nodes[place] = nodes[parent].children[key] = node
        for (parent, key), place in reversed(places.items()):
            if parent != ROOT or key.kind != "section":  # at the root, a section overlaps other ranges
                nodes[parent].inner_ns += nodes[place].extent_ns
            node = nodes[place]
            if leaves_out and not (node.count or node.gpu_count or node.children):
                del nodes[parent].children[key]  # it ran only in what is left out
        return nodes[ROOT]

    def chain(self, path: MergedPath) -> Iterator[MergedPath]:
        """The path, and those around it."""
        yield path
        while path.parent != ROOT:
            yield (path := self.paths[path.parent])

    def walk(self) -> Iterator[tuple[int, Node]]:
        """The call tree, depth first and costliest first."""
        stack = [(-1, self.tree)]
        while stack:
            depth, node = stack.pop()
            if depth >= 0:
                yield depth, node
            children = sorted(node.children.values(), key=lambda child: (child.device_ns, child.extent_ns))
            stack += [(depth + 1, child) for child in children]
