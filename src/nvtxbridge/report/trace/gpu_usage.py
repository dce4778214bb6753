"""When each physical GPU was busy, over all the processes that used it."""

import collections
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nvtxbridge.report.model.gpus import Gpu, GpuUsage
from nvtxbridge.report.model.process import Source
from nvtxbridge.report.trace.arrays import (
    EARLIEST,
    LATEST,
    Integers,
    Running,
    Table,
    joined,
    last_before,
    occurring,
    taken,
    unique,
)
from nvtxbridge.report.trace.intervals import covered, union
from nvtxbridge.report.trace.storage import by_block
from nvtxbridge.report.trace.tables import Trace, Work

MOST_STRETCHES = 1 << 13
"""For each GPU, once a profile has been read. That bounds the memory, however many events there are."""


@dataclass
class Busy(Table):
    """Stretches of time since 1970, in order and without overlap. A GPU may have been busy for only a part of one."""

    start: Integers
    end: Integers
    busy_ns: Integers

    @property
    def is_exact(self) -> bool:
        return all(np.array_equal(some.busy_ns, some.end - some.start) for some in self.in_blocks())

    def before(self, moments: Integers) -> Integers:
        """The busy time before each moment."""
        last = last_before(self.start, moments)
        rows = unique(np.clip(np.append(last, last + 1), 0, len(self) - 1))  # the stretches on either side of each
        near, until_end = self[rows], taken(by_block(Running(np.add, 0), self.busy_ns), rows)
        origin = moments[0]  # a float cannot hold a time since 1970
        times = np.ravel([near.start, near.end], "F") - origin
        sums = np.ravel([until_end - near.busy_ns, until_end], "F")
        found: Integers = np.rint(np.interp(moments - origin, times, sums)).astype(np.int64)
        return found


def _exact(start: Integers, end: Integers, low: int, high: int, origin: int = 0) -> Busy:
    start, end = union(*(by_block(lambda some: np.clip(some + origin, low, high), times) for times in (start, end)))
    return Busy(start, end, by_block(np.subtract, end, start))


def _span(sources: list[Source]) -> tuple[int, int]:
    return min(source.began_ns for source in sources), max(source.ended_ns for source in sources)


def by_device(trace: Trace) -> Iterator[tuple[int, Work]]:
    """The times of each one's work. NCCL's kernels mostly wait, and do not count."""
    work = Work(trace.work.start, trace.work.end, trace.work.device).where(~trace.is_work_communication)
    return ((device, work.where(work.device == device)) for device in occurring(work.device))


def of(trace: Trace, source: Source) -> dict[Gpu, Busy]:
    """Within the source's wall time."""
    found = {}
    for device, work in by_device(trace) if source.elapsed else ():
        gpu = trace.gpus.get(device) or Gpu(f"{source.identity or source.file}:{device}", device)
        found[gpu] = _exact(work.start, work.end, *_span([source]), source.origin_ns)
    return found


def _within(parts: list[Busy], low: int, high: int) -> Busy:
    """Takes exact ones."""
    if len(parts) == 1 and low <= parts[0].start[0] and parts[0].end[-1] <= high:
        return parts[0]
    every = joined(parts)
    return _exact(every.start, every.end, low, high)


def _in_equal_bins(parts: list[Busy]) -> Busy:
    """Processes take turns on a GPU, so their busy times add up until a bin is full."""
    low, high = min(int(part.start[0]) for part in parts), max(int(part.end[-1]) for part in parts)
    edges = low + np.linspace(0, high - low, MOST_STRETCHES + 1).astype(np.int64)
    busy_ns = np.sum([np.diff(part.before(edges)) for part in parts], axis=0)
    return Busy(edges[:-1], edges[1:], np.minimum(busy_ns, np.diff(edges)))


def _together(parts: list[Busy]) -> Busy:
    if all(part.is_exact for part in parts):
        parts = [_within(parts, EARLIEST, LATEST)]
    return parts[0] if len(parts) == 1 and len(parts[0]) <= MOST_STRETCHES else _in_equal_bins(parts)


class Usage:
    def __init__(self) -> None:
        self._busy: dict[str, Busy] = {}
        self._walls: dict[str, list[tuple[int, int]]] = collections.defaultdict(list)
        self._using_ns = collections.Counter[str]()
        self._first_use: dict[str, tuple[Gpu, Source]] = {}

    def add(self, processes: list[tuple[Source, dict[Gpu, Busy]]]) -> None:
        """Takes all those of one profile. Its GPUs are measured against the wall times of its main processes."""
        timed = [source for source, _ in processes if source.elapsed]
        mains = [source for source in timed if not source.is_helper] or timed
        by_gpu = collections.defaultdict(list)
        for source, gpus in processes:
            for gpu, busy in gpus.items():
                self._first_use.setdefault(gpu.identity, (gpu, source))
                by_gpu[gpu.identity].append(busy)
                if len(busy) and source.elapsed and not source.is_helper:
                    self._using_ns[gpu.identity] += int(busy.end[-1] - busy.start[0])
        for gpu_id, parts in by_gpu.items():
            parts = [_within(parts, *_span(mains))]
            self._busy[gpu_id] = _together([*parts, self._busy[gpu_id]] if gpu_id in self._busy else parts)
            self._walls[gpu_id] += ((source.began_ns, source.ended_ns) for source in mains)

    def _of_gpu(self, gpu: Gpu, user: Source) -> GpuUsage:
        wall_ns = covered(*np.array(self._walls[gpu.identity]).T)
        busy_ns = min(int(self._busy[gpu.identity].busy_ns.sum()), wall_ns)
        users = round(self._using_ns[gpu.identity] / max(wall_ns, 1))
        return GpuUsage(gpu.number, user.rank, user.pid, busy_ns, wall_ns, users)

    def by_gpu(self) -> list[GpuUsage]:
        found = (self._of_gpu(*use) for use in self._first_use.values())
        return sorted(found, key=lambda gpu: (gpu.number, gpu.rank or 0, gpu.pid))
