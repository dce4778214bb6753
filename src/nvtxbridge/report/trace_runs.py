"""Tells apart the runs that wrote traces of PyTorch's profiler. A trace names no run, only its process and rank."""

from collections.abc import Iterable
from dataclasses import dataclass

from nvtxbridge.report.model.process import Source


@dataclass
class _Group:
    sources: list[Source]

    def __post_init__(self) -> None:
        self.start = min(source.origin_ns for source in self.sources)
        self.end = max(max(source.origin_ns, source.ended_ns) for source in self.sources)
        self.ranks = {source.rank for source in self.sources if source.rank is not None}
        self.size = max(source.ranks for source in self.sources)

    def add(self, other: "_Group") -> None:
        self.sources += other.sources
        self.start, self.end = min(self.start, other.start), max(self.end, other.end)
        self.ranks |= other.ranks
        self.size = max(self.size, other.size)

    def complements(self, other: "_Group") -> bool:
        return bool(self.ranks and other.ranks) and self.size == other.size and self.ranks.isdisjoint(other.ranks)

    def ran_beside(self, other: "_Group") -> bool:
        overlaps = self.start <= other.end and other.start <= self.end
        return overlaps and (self.complements(other) or not (self.ranks and other.ranks))

    @property
    def name(self) -> str:
        return f"pid{min(self.sources, key=lambda source: (source.rank or 0, source.pid)).pid}"


def newest_first(sources: Iterable[Source]) -> dict[str, list[Source]]:
    """By the id that --run takes."""
    processes: dict[str, list[Source]] = {}
    for source in sources:
        processes.setdefault(source.identity, []).append(source)
    groups = sorted(map(_Group, processes.values()), key=lambda group: -group.end)
    # The ranks of one job need not overlap, since the clocks of their hosts may differ. But those that do are joined
    # first, so that a job which lacks a rank does not get that of the job before it.
    for belongs in (_Group.ran_beside, _Group.complements):
        joined: list[_Group] = []
        for group in groups:
            if joined and belongs(joined[-1], group):
                joined[-1].add(group)
            else:
                joined.append(group)
        groups = joined
    runs: dict[str, list[Source]] = {}
    for group in groups:
        runs[f"{group.name}-{len(runs) + 1}" if group.name in runs else group.name] = group.sources
    return runs
