"""Adds the ranges up into their call paths."""

import numpy as np

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.model.measures import Recurrence, Totals
from nvtxbridge.report.trace import nesting
from nvtxbridge.report.trace.arrays import EARLIEST, NONE, sums
from nvtxbridge.report.trace.durations import Spreads
from nvtxbridge.report.trace.intervals import Cover, without
from nvtxbridge.report.trace.tables import Role, Trace


def _add_calls(trace: Trace, spreads: Spreads, values: list[int]) -> None:
    for spread in spreads:
        path = trace.paths[spread.path]
        path.totals = Totals(
            count=spread.calls,
            total_ns=spread.total_ns,
            min_ns=spread.min_ns,
            max_ns=spread.max_ns,
            first=(trace.process.source.origin_ns + spread.first_start, spread.first_ns),
            durations=spread.histogram,
            bytes=values[spread.path] if path.key.kind == "copy" else 0,
        )


def add_up(trace: Trace) -> None:
    paths = trace.paths
    in_children, in_parent, values = np.zeros((3, len(paths)), np.int64)
    spreads, last_end = Spreads(len(paths)), np.full(len(paths), EARLIEST)
    for ranges in trace.ranges.in_blocks():
        if trace.has_window:
            ranges = ranges.where(trace.counts(ranges.start))
        is_inner, duration = ranges.parent != NONE, ranges.end - ranges.start
        if trace.has_window:
            is_inner &= trace.ranges.start[ranges.parent] >= trace.cutoff
        spreads.add(ranges.path, ranges.start, duration)
        rows = np.flatnonzero(ranges.value)
        values += sums(ranges.path[rows], ranges.value[rows], len(paths))
        np.maximum.at(last_end, ranges.path, ranges.end)
        in_parent += sums(ranges.path, duration * is_inner, len(paths))
    _add_calls(trace, spreads, values.tolist())
    for index in np.flatnonzero(in_parent).tolist():
        in_children[paths[index].parent] += in_parent[index]
    for path, inner_ns, end in zip(paths, in_children.tolist(), last_end.tolist(), strict=True):
        if began := path.totals.first:
            path.totals.recurrence = Recurrence(1, began[1], trace.process.source.origin_ns + end - sum(began))
        total_ns = path.totals.total_ns or 0  # it may only have been replayed, or have begun before the cutoff
        path.totals.total_ns, path.totals.self_ns = total_ns, max(total_ns - inner_ns, 0)


def add_communication(trace: Trace) -> None:
    """A thread is in its own calls of MPI. It waits for Gloo if it runs no operator while a collective is in flight."""
    ranges, calls = trace.ranges, trace.calls[trace.calls.role == Role.COMMUNICATE]
    in_flight = ranges[trace.ranges_where(lambda style: style.is_collective_in_flight)]
    if not (len(calls) or len(in_flight)):
        return
    found = np.zeros(len(trace.paths), np.int64)
    for thread, stack in trace.stacks.items():
        own, mpi = ranges[stack].where(trace.counts(ranges.start[stack])), calls[calls.thread == thread]
        operators = own[trace.paths.are_within(own.path, KERNEL_KINDS) & bool(len(in_flight))]
        start, end = without((in_flight.start, in_flight.end), (operators.start, operators.end))
        cover = Cover(np.append(start, mpi.start), np.append(end, mpi.end))
        for some in own.in_blocks():
            found += sums(some.path, cover.within(some.start, some.end), len(found))
    for index in np.flatnonzero(found).tolist():
        trace.paths[index].totals.communication_ns = int(found[index])


def add_waits(trace: Trace) -> None:
    """A launch may wait for the GPU, as Kokkos' does for a large functor, and so does a copy to the host."""
    waited = np.zeros(len(trace.paths), np.int64)
    for waits in trace.calls[trace.is_call_waiting & trace.counts(trace.calls.start)].in_blocks():
        path = trace.path_of(nesting.innermost(trace, waits.thread, waits.start))
        waited += sums(path[path != NONE], (waits.end - waits.start)[path != NONE], len(trace.paths))
    for index in np.flatnonzero(waited).tolist():
        totals = trace.paths[index].totals
        totals.waiting_ns = min(int(waited[index]), totals.self_ns or 0)
