"""The wall time, which covers all ranges and all GPU work, and the parts of it that are known by their intervals."""

import numpy as np

from nvtxbridge.report.model.process import Elapsed, Gap
from nvtxbridge.report.trace import gpu_usage, nesting
from nvtxbridge.report.trace.arrays import NONE, Flags, Integers, Tally, extent
from nvtxbridge.report.trace.intervals import covered, inside_any, last_to_end, union
from nvtxbridge.report.trace.sorting import order_of
from nvtxbridge.report.trace.storage import blocks, by_block
from nvtxbridge.report.trace.tables import Ranges, Role, Trace


def _outermost(trace: Trace) -> Ranges:
    """The times and paths of the counted ranges that have no counted parent, in the order of their starts."""
    ranges = trace.ranges

    def is_outermost(start: Integers, parent: Integers) -> Flags:
        found: Flags = parent == NONE
        return (found | (ranges.start[parent] < trace.cutoff)) & trace.counts(start) if trace.has_window else found

    chosen = by_block(is_outermost, ranges.start, ranges.parent)
    chosen &= trace.ranges_where(lambda style: style.key.kind != "mark")
    found = Ranges(ranges.start, ranges.end, path=ranges.path).where(chosen)
    return found[order_of(found.start)] if len(trace.stacks) > 1 else found


def _gaps(trace: Trace, ranges: Ranges) -> list[Gap]:
    paths, gaps, last, following = trace.paths, Tally(), last_to_end(ranges.end), ranges[1:]
    for rows in blocks(len(following)):
        left, right = last[rows], following[rows]
        length = right.start - ranges.end[left]
        gaps.add(ranges.path[left[length > 0]], right.path[length > 0], length[length > 0])
    return [Gap(paths[one].key, paths[other].key, times, total) for one, other, times, total in gaps.rows()]


def _compiling_ns(trace: Trace) -> int:
    """The time in which some thread compiled, unless another one went on with its work.

    A thread that waits for a compilation does so in one range. One that works begins or ends ranges meanwhile."""
    ranges, rows = trace.ranges, nesting.outermost_of(trace, ["compile"])
    rows = rows[trace.counts(ranges.start[rows])]
    if not len(rows):
        return 0
    start, end = union(ranges.start[rows], ranges.end[rows])
    has_a_part = trace.paths.are_within(ranges.path, ["compile"])
    while len(rows := ranges.parent[rows][ranges.parent[rows] != NONE]):
        has_a_part[rows] = True

    def begins_or_ends_inside(own_start: Integers, own_end: Integers) -> Flags:
        return inside_any(own_start, own_start + 1, start, end) | inside_any(own_end - 1, own_end, start, end)

    is_meanwhile = by_block(begins_or_ends_inside, ranges.start, ranges.end)
    working = ranges[is_meanwhile & ~has_a_part & ~ranges.is_loose]
    either = covered(np.append(start, working.start), np.append(end, working.end))
    return either - covered(working.start, working.end)


def measure(trace: Trace) -> None:
    work, source, ranges = trace.work, trace.process.source, _outermost(trace)
    starts, ends = ranges.start[:1].tolist(), [extent(ranges.end)[1]]
    for some in work.in_blocks():
        if (counted := trace.counts(some.launched)).any():
            starts += (int(some.launched[counted].min()), int(some.start[counted].min()))
            ends.append(int(some.end[counted].max()))
    if not starts:
        return
    low, high = trace.extent or (min(starts), max(ends))
    marked = covered(ranges.start, ranges.end, low, high)
    source.elapsed = Elapsed(high - low, high - low - marked, _compiling_ns(trace))
    source.began_ns = source.origin_ns + low
    trace.process.gaps = _gaps(trace, ranges)
    for device, own in gpu_usage.by_device(trace):
        source.gpu_busy_ns[device] = covered(own.start, own.end, low, high)
    if len(mpi := trace.calls[trace.calls.role == Role.COMMUNICATE]):
        source.mpi_ns = covered(mpi.start, mpi.end, low, high)
