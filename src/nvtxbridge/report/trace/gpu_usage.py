"""When each physical GPU was busy, over all the processes that used it."""

from dataclasses import dataclass

import numpy as np

from nvtxbridge.report.model.gpus import Gpu, GpuUsage
from nvtxbridge.report.model.process import Source
from nvtxbridge.report.trace.arrays import Integers, Table, groups, joined
from nvtxbridge.report.trace.intervals import covered, union
from nvtxbridge.report.trace.tables import Trace

MOST_STRETCHES = 1 << 13
"""For each GPU, once a profile has been read. That bounds the memory, however many events there are."""


@dataclass
class Busy(Table):
    """Stretches of time since 1970 that do not overlap. One that was made of several is busy only in part."""

    start: Integers
    end: Integers
    busy_ns: Integers


def of(trace: Trace) -> dict[Gpu, Busy]:
    """Within the process's wall time."""
    source, work, found = trace.process.source, trace.work, {}
    for device, rows in groups(work.device) if source.elapsed else ():
        limits = source.began_ns, source.began_ns + source.wall_ns
        start, end = union(*(np.clip(times[rows] + source.origin_ns, *limits) for times in (work.start, work.end)))
        found[trace.gpus.get(device) or Gpu(f"{source.file}:{device}", device)] = Busy(start, end, end - start)
    return found


def _together(parts: list[Busy]) -> Busy:
    """Processes take turns on a GPU, so where stretches overlap, their busy parts add up until the time is full."""
    if len(parts) == 1:
        return parts[0]
    every = joined(parts)
    bounds, place = np.unique(np.append(every.start, every.end), return_inverse=True)
    density = every.busy_ns / np.maximum(every.end - every.start, 1)
    level = np.clip(np.cumsum(np.bincount(place, np.append(density, -density)))[:-1], 0, 1)
    pieces = Busy(bounds[:-1], bounds[1:], np.rint(level * np.diff(bounds)).astype(np.int64))
    return pieces[pieces.busy_ns > 0]


def _coarse(busy: Busy) -> Busy:
    """Joins the stretches that lie closest together."""
    if len(busy) <= MOST_STRETCHES:
        return busy
    widest_gaps = np.argsort(busy.start[1:] - busy.end[:-1], kind="stable")[1 - MOST_STRETCHES :]
    firsts = np.append(0, np.sort(widest_gaps) + 1)
    return Busy(busy.start[firsts], np.maximum.reduceat(busy.end, firsts), np.add.reduceat(busy.busy_ns, firsts))


class Usage:
    def __init__(self) -> None:
        self._busy: dict[str, Busy] = {}
        self._users: dict[str, list[tuple[Source, Gpu]]] = {}

    def add(self, processes: list[tuple[Source, dict[Gpu, Busy]]]) -> None:
        """Takes those of one profile at once, so that it is exact for them."""
        parts: dict[str, list[Busy]] = {}
        for source, gpus in processes:
            for gpu, busy in gpus.items():
                parts.setdefault(gpu.identity, []).append(busy)
                self._users.setdefault(gpu.identity, []).append((source, gpu))
        for identity, new in parts.items():
            earlier = [self._busy[identity]] if identity in self._busy else []
            self._busy[identity] = _coarse(_together(new + earlier))

    def _of_gpu(self, identity: str) -> GpuUsage:
        users, busy = self._users[identity], self._busy[identity]
        users = [(source, gpu) for source, gpu in users if not source.is_helper] or users
        began = np.array([source.began_ns for source, _ in users])
        start, end = union(began, began + [source.wall_ns for source, _ in users])
        within = 0
        for low, high in zip(start.tolist(), end.tolist(), strict=True):
            overlap = np.maximum(np.minimum(busy.end, high) - np.maximum(busy.start, low), 0)
            within += round(float((busy.busy_ns * (overlap / np.maximum(busy.end - busy.start, 1))).sum()))
        source, gpu = users[0]
        return GpuUsage(gpu.number, source.rank, source.pid, within, covered(start, end))

    def by_gpu(self) -> list[GpuUsage]:
        return sorted(map(self._of_gpu, self._busy), key=lambda gpu: (gpu.number, gpu.rank or 0, gpu.pid))
