"""Adds the ranges up into their call paths."""

import numpy as np

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.model.measures import Recurrence, Totals
from nvtxbridge.report.trace import nesting
from nvtxbridge.report.trace.arrays import EARLIEST, NONE, sums
from nvtxbridge.report.trace.durations import spreads
from nvtxbridge.report.trace.intervals import covered_before, without
from nvtxbridge.report.trace.tables import Ranges, Role, Trace

_BLOCK = 1 << 20  # bounds the memory for intermediate results


def _add_calls(trace: Trace, ranges: Ranges) -> None:
    rows = np.flatnonzero(ranges.value)
    values = sums(ranges.path[rows], ranges.value[rows], len(trace.paths)).tolist()
    for spread in spreads(ranges.path, ranges.start, ranges.end - ranges.start):
        path = trace.paths[spread.path]
        totals = Totals(
            count=spread.calls,
            total_ns=spread.total_ns,
            min_ns=spread.min_ns,
            max_ns=spread.max_ns,
            first=(trace.process.source.origin_ns + spread.first_start, spread.first_ns),
            durations=spread.histogram,
            bytes=values[spread.path] if path.key.kind == "copy" else 0,
        )
        if path.totals.count:
            path.totals.add(totals)
        else:
            path.totals = totals


def add_up(trace: Trace) -> None:
    everything, paths = trace.ranges, trace.paths
    in_children = np.zeros(len(paths), np.int64)
    last_end = np.full(len(paths), EARLIEST)
    for first in range(0, len(everything), _BLOCK):
        ranges = everything[first : first + _BLOCK]
        is_inner = ranges.parent != NONE
        if trace.has_window:
            is_inner &= everything.start[ranges.parent] >= trace.cutoff
            is_counted = trace.counts(ranges.start)
            ranges, is_inner = ranges.where(is_counted), is_inner[is_counted]
        _add_calls(trace, ranges)
        np.maximum.at(last_end, ranges.path, ranges.end)
        in_parent = sums(ranges.path, (ranges.end - ranges.start) * is_inner, len(paths))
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
        start, end = np.append(start, mpi.start), np.append(end, mpi.end)
        found += sums(own.path, covered_before(own.end, start, end) - covered_before(own.start, start, end), len(found))
    for index in np.flatnonzero(found).tolist():
        trace.paths[index].totals.communication_ns = int(found[index])


def add_waits(trace: Trace) -> None:
    """A launch may wait for the GPU, as Kokkos' does for a large functor, and so does a copy to the host."""
    waits = trace.calls[trace.is_call_waiting & trace.counts(trace.calls.start)]
    path = trace.path_of(nesting.innermost(trace, waits.thread, waits.start))
    waited = sums(path[path != NONE], (waits.end - waits.start)[path != NONE], len(trace.paths))
    for index in np.flatnonzero(waited).tolist():
        totals = trace.paths[index].totals
        totals.waiting_ns = min(int(waited[index]), totals.self_ns or 0)
