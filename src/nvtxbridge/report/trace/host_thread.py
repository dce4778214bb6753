"""What a loop's thread does: its ranges, and its calls with those of the threads that launch kernels for it."""

from collections.abc import Iterable

import numpy as np

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.model.keys import KOKKOS_KERNELS
from nvtxbridge.report.trace import nesting
from nvtxbridge.report.trace.arrays import (
    LATEST,
    NONE,
    Flags,
    Growing,
    Integers,
    first_from,
    first_known,
    joined,
    last_before,
    look_up,
    occurring,
    taken,
)
from nvtxbridge.report.trace.busy import Busy
from nvtxbridge.report.trace.intervals import inside_any
from nvtxbridge.report.trace.sorting import order_of, rows_in_order
from nvtxbridge.report.trace.storage import Column, by_block, collected
from nvtxbridge.report.trace.tables import Calls, Ranges, Role, Style, Trace

_LONG_NS = 100_000
_BLOCKING = (Role.WAIT, Role.ALLOCATE, Role.FREE)


def _waits_without_a_call(style: Style) -> bool:
    """JAX waits for one of its own threads."""
    return style.framework == "jax" and style.key.kind == "fence"


def _is_long(start: Integers, end: Integers) -> Flags:
    is_long: Flags = end - start >= _LONG_NS
    return is_long


def _in_order(calls: Calls, ranges: Ranges) -> Calls:
    found = joined([Calls(calls.start, calls.end), Calls(ranges.start, ranges.end)])
    return found[order_of(found.start)]


class HostThread:
    def __init__(self, trace: Trace, thread: int) -> None:
        self._trace, self._thread, ranges = trace, thread, trace.ranges
        self._stack = trace.stacks.get(thread, slice(0, 0))
        self._threads = {thread, *occurring(taken(trace.work.thread, trace.work.computes))}
        calls, is_waiting = trace.calls, trace.is_call_waiting
        own, costly = Growing(Calls()), Column()
        for rows in rows_in_order(calls.start):
            rows = rows[np.isin(calls.thread[rows], list(self._threads))]
            start, role = calls.start[rows], calls.role[rows]
            costly.append(start[role != Role.WAIT])
            role[is_waiting[rows]] = Role.WAIT
            own.append(Calls(start, calls.end[rows], role=role))
        self._calls, self._costly_calls = own.finish(), costly.finish()
        self._is_long = by_block(_is_long, ranges.start, ranges.end)
        self._is_long |= trace.ranges_where(lambda style: style.key.is_input or style.key.kind == "compile")
        if not len(trace.work):  # the few ranges in a recording's gaps are all that it knows
            self._is_long |= trace.ranges_where(lambda style: style.key.kind not in (*KERNEL_KINDS, "mark"))
        self.waits, self.collectives = self._find_waits(), self._find_collectives()

    def _innermost(self, moments: Integers) -> Integers:
        return nesting.innermost(self._trace, np.full(len(moments), self._thread), moments)

    def long_range_at(self, moments: Integers) -> Integers:
        found = self._innermost(moments)
        rows = np.flatnonzero(found != NONE)
        while len(rows := rows[~self._is_long[found[rows]]]):
            found[rows] = self._trace.ranges.parent[found[rows]]
            rows = rows[found[rows] != NONE]
        return found

    def calls_of(self, *roles: Role) -> Calls:
        return self._calls[self._have(roles)]

    def _have(self, roles: Iterable[Role]) -> Flags:
        found: Flags = np.logical_or.reduce([self._calls.role == role for role in roles])
        return found

    def _find_waits(self) -> Calls:
        """Without those that prepare a launch, as when Kokkos waits for its constant memory."""
        trace, calls, launches = (
            self._trace,
            self.calls_of(Role.WAIT),
            taken(self._calls.start, self._have([Role.LAUNCH])),
        )
        around = self._innermost(calls.start)
        next_launch = by_block(lambda end: look_up(launches, first_from(launches, end), LATEST), calls.end)
        is_kokkos = np.array([path.key.kind in KOKKOS_KERNELS for path in trace.paths], bool)
        prepares = look_up(is_kokkos, trace.path_of(around), False) & (next_launch < look_up(trace.ranges.end, around))
        fences = trace.ranges[self._stack][
            trace.ranges_where(_waits_without_a_call, self._stack) & bool(len(trace.work))
        ]
        calls = calls[~prepares & ~inside_any(calls.start, calls.end, fences.start, fences.end)]
        return _in_order(calls, fences)

    def _find_collectives(self) -> Calls:
        """MPI's calls, and the sections in which gloo works for the loop on a thread of its own."""
        sections = self._trace.ranges[self._trace.ranges_where(lambda style: style.is_collective_in_flight)]
        return _in_order(self.calls_of(Role.COMMUNICATE), sections)

    def makes_calls_at(self, moments: Integers) -> Flags:
        found: Flags = look_up(self._calls.start, last_before(self._calls.start, moments)) == moments
        return found

    def paths_of_waits(self, busy: Busy) -> Integers:
        """Outside all ranges, and in Kokkos' fence behind a kernel, a wait is known by the work before it."""
        order = order_of(busy.launched)
        before = look_up(busy.path, look_up(order, last_before(taken(busy.launched, order), self.waits.start - 1)))
        follows = [path.key.is_kokkos_fence and "parallel_" in path.key.name for path in self._trace.paths]
        around = self._trace.path_of(self._innermost(self.waits.start))
        return first_known(np.where(look_up(np.array(follows, bool), around, False), NONE, around), before)

    def changes(self) -> Integers:
        """The moments at which it may begin to do something else, in order."""
        ranges, calls = self._trace.ranges[self._stack], self._calls
        ranges = Ranges(ranges.start, ranges.end)[self._is_long[self._stack]]
        calls = calls[by_block(_is_long, calls.start, calls.end) | self._have(_BLOCKING)]
        edges = [edge for some in (ranges, calls, self.collectives) for edge in (some.start, some.end)]
        moments = collected([*edges, self._trace.stack_samples.start])
        found: Integers = taken(moments, order_of(moments))
        return found

    def profiler_ns_before(self, moments: Integers) -> Integers:
        """What the profiler had added to the host's time by each of them."""
        trace = self._trace
        found = trace.overhead.call_ns * np.searchsorted(self._costly_calls, moments)
        for thread in self._threads & trace.stacks.keys():
            found += trace.overhead.range_ns * np.searchsorted(trace.ranges.start[trace.stacks[thread]], moments)
        return found
