"""Adds single ranges up into their call paths."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from nvtxbridge.report.model.process import Process, Since, Totals
from nvtxbridge.report.model.timeline import Batch, Integers, Samples
from nvtxbridge.report.readers import elapsed, nesting
from nvtxbridge.report.readers.arrays import NO_ROWS, Flags, joined, pick, sums
from nvtxbridge.report.readers.call_paths import PathTable
from nvtxbridge.report.readers.durations import spreads
from nvtxbridge.report.readers.nesting import Intervals

EARLIEST, _LATEST = int(np.iinfo(np.int64).min), int(np.iinfo(np.int64).max)
Nested = tuple[Intervals, Integers, Integers]
"""Ranges, with each one's parent and path."""


def cutoff_at(since: Since, starts: Integers, result: Process) -> int:
    """Takes the starts of the ranges with that name."""
    result.source.since_found = len(starts)
    return int(np.sort(starts)[since.number - 1]) if len(starts) >= since.number else _LATEST


def with_counters_from(cutoff: int, batches: Iterable[Batch]) -> Iterator[Batch]:
    """Drops the samples before the cutoff. A counter's last one of those still holds, and moves to the cutoff."""
    held: dict[str, tuple[int, float]] = {}
    for batch in batches:
        if not isinstance(batch, Samples) or (kept := batch.time >= cutoff).all():
            yield batch
            continue
        yield batch._replace(time=batch.time[kept], value=batch.value[kept])
        time, value = batch.time[~kept][::-1], batch.value[~kept][::-1]
        last = (int(time.max()), float(value[time.argmax()]))
        held[batch.name] = max(last, held.get(batch.name, last))
    for name, (_, level) in held.items() if cutoff != _LATEST else ():
        yield Samples(name, np.array([cutoff]), np.array([level]))


def nested(ranges: Intervals, loose: Flags, place: Callable[[int, int], int]) -> Iterator[Nested]:
    """First the loose ranges, if there are any, which have no parent and no children. Then all the others."""
    if loose.any():
        ranges, apart = pick(ranges, ~loose), pick(ranges, loose)
        no_parent = np.full(len(apart.start), -1)
        yield apart, no_parent, nesting.locate(no_parent, apart.code, place)
    yield ranges, *nesting.nest(ranges, place)


class Counting:
    """It leaves out what began before the cutoff."""

    def __init__(self, table: PathTable, result: Process, cutoff: int) -> None:
        self._table, self._result, self._cutoff = table, result, cutoff
        self._outermost = [elapsed.Outermost(NO_ROWS, NO_ROWS, NO_ROWS)]

    def add(self, ranges: Intervals, parent: Integers, path: Integers) -> None:
        is_inner: Flags = parent >= 0
        if self._cutoff > EARLIEST:
            is_inner &= ranges.start[parent] >= self._cutoff
            rows = slice(int(np.searchsorted(ranges.start, self._cutoff)), None)
            ranges, path, is_inner = pick(ranges, rows), path[rows], is_inner[rows]
        paths, duration = self._table.paths, ranges.end - ranges.start
        outermost = elapsed.Outermost(ranges.start[~is_inner], ranges.end[~is_inner], path[~is_inner])
        is_mark = np.array([entry.key.kind == "mark" for entry in paths], bool)
        self._outermost.append(pick(outermost, ~is_mark[outermost.path]))
        outside_parent = sums(outermost.path, outermost.end - outermost.start, len(paths)).tolist()
        rows = np.flatnonzero(ranges.bytes)  # type: ignore[assignment]
        copied = sums(path[rows], ranges.bytes[rows], len(paths)).tolist()
        for index, calls, total, least, most, start, first, histogram in spreads(path, ranges.start, duration):
            entry = paths[index]
            totals = Totals(count=calls, total_ns=total, self_ns=total, min_ns=least, max_ns=most, durations=histogram)
            totals.first = (self._result.source.origin_ns + start, first)
            totals.bytes = copied[index] if entry.key.kind == "copy" else 0  # others' payloads may mean anything
            if entry.totals.count:
                entry.totals.add(totals)
            else:
                entry.totals = totals
            if entry.parent >= 0 and total > outside_parent[index]:
                above = paths[entry.parent].totals
                above.self_ns = max((above.self_ns or 0) - total + outside_parent[index], 0)

    def finish(self) -> int | None:
        """Gives the process its paths and its wall time, and returns when that began."""
        self._result.paths = self._table.paths
        for path in self._table.paths:
            if path.totals.total_ns is None:  # it was only replayed, or began before the cutoff
                path.totals.total_ns = path.totals.self_ns = 0
        ranges = joined(self._outermost)
        if not len(ranges.start):
            return None
        self._result.source.elapsed, self._result.gaps = elapsed.measure(ranges, self._table.paths)
        return int(ranges.start.min())
