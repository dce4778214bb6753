"""The wall time, which covers all ranges and all GPU work, and the parts of it that are known by their intervals."""

import numpy as np

from nvtxbridge.report.model.process import Elapsed, Gap
from nvtxbridge.report.trace import nesting
from nvtxbridge.report.trace.arrays import NONE, Integers, distinct_pairs, groups, sums
from nvtxbridge.report.trace.intervals import covered, inside_any, last_to_end, union
from nvtxbridge.report.trace.tables import Role, Trace


def _outermost(trace: Trace) -> Integers:
    """The rows of the counted ranges that have no counted parent, in the order of their starts."""
    ranges = trace.ranges
    is_outermost = ranges.parent == NONE
    if trace.has_window:
        is_outermost = (is_outermost | (ranges.start[ranges.parent] < trace.cutoff)) & trace.counts(ranges.start)
    rows = np.flatnonzero(is_outermost & trace.ranges_where(lambda style: style.key.kind != "mark"))
    return rows[np.argsort(ranges.start[rows], kind="stable")] if len(trace.stacks) > 1 else rows


def _gaps(trace: Trace, rows: Integers) -> list[Gap]:
    ranges, paths = trace.ranges, trace.paths
    left, right = rows[last_to_end(ranges.end[rows])[:-1]], rows[1:]
    length = ranges.start[right] - ranges.end[left]
    after, before, pair = distinct_pairs(ranges.path[left[length > 0]], ranges.path[right[length > 0]])
    columns = (after, before, np.bincount(pair), sums(pair, length[length > 0], len(after)))
    return [
        Gap(paths[one].key, paths[other].key, times, total)
        for one, other, times, total in zip(*(values.tolist() for values in columns), strict=True)
    ]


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
    is_meanwhile = inside_any(ranges.start, ranges.start + 1, start, end) | inside_any(
        ranges.end - 1, ranges.end, start, end
    )
    working = ranges[is_meanwhile & ~has_a_part & ~ranges.is_loose]
    either = covered(np.append(start, working.start), np.append(end, working.end))
    return either - covered(working.start, working.end)


def measure(trace: Trace) -> None:
    ranges, work, source = trace.ranges, trace.work, trace.process.source
    rows, counted = _outermost(trace), trace.is_work_counted
    starts, ends = [ranges.start[rows[:1]], work.launched[counted], work.start[counted]], [work.end[counted]]
    if not any(map(len, starts)):
        return
    ends.append(ranges.end[rows])
    low = min(int(times.min()) for times in starts if len(times))
    high = max(int(times.max()) for times in ends if len(times))
    low, high = trace.extent or (low, high)
    marked = covered(ranges.start[rows], ends[-1], low, high)
    source.elapsed = Elapsed(high - low, high - low - marked, _compiling_ns(trace))
    source.began_ns = source.origin_ns + low
    trace.process.gaps = _gaps(trace, rows)
    work = work.where(~trace.is_work_communication)
    for device, own in groups(work.device):
        source.gpu_busy_ns[device] = covered(work.start[own], work.end[own], low, high)
    if len(mpi := trace.calls[trace.calls.role == Role.COMMUNICATE]):
        source.mpi_ns = covered(mpi.start, mpi.end, low, high)
