"""Gives each moment in which the device is idle a cause and a place, from what the loop's thread did meanwhile.

The gaps are cut wherever a long range or call begins or ends. Each piece then has one cause."""

from dataclasses import dataclass

import numpy as np

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.trace import nesting
from nvtxbridge.report.trace.arrays import LATEST, NONE, Flags, Integers, Table, first_known, last_before, look_up, sums
from nvtxbridge.report.trace.busy import PART, Busy, Gaps
from nvtxbridge.report.trace.intervals import covered_before, last_to_end
from nvtxbridge.report.trace.tables import Calls, Role, Trace

_LONG_NS = 100_000
_BETWEEN_LAUNCHES_NS = 200_000  # a framework needs no longer from one operator to the next
_MOST_HIDDEN_NS = 10_000_000  # longer host code is a cause of its own, even if only a wait exposes it
_HOST_WORK_NS = 1_000_000  # from here on it is the program's own work, even inside a launch or after a wait


@dataclass
class Pieces(Table):
    start: Integers
    ns: Integers
    part: Integers
    path: Integers
    transfer: Integers
    profiler_ns: Integers
    event: Integers
    """The pieces of one wait, or else of one gap, share this number."""
    around: Integers
    """The innermost long range."""


class _Host:
    """The ranges of the loop's thread, and the calls of that thread and of those that launch kernels."""

    def __init__(self, trace: Trace, thread: int) -> None:
        self.trace, self.thread = trace, thread
        self.stack = trace.stacks.get(thread, slice(0, 0))
        is_own = np.isin(trace.calls.thread, [thread, *np.unique(trace.work.thread[trace.work.computes]).tolist()])
        rows = np.flatnonzero(is_own)
        rows = rows[np.argsort(trace.calls.start[rows], kind="stable")]
        self.calls = trace.calls[rows]
        self.traced_calls = self.calls.start[self.calls.role != Role.WAIT]
        self.calls.role[trace.is_call_waiting[rows]] = Role.WAIT
        ranges = trace.ranges
        self.is_long = ranges.end - ranges.start >= _LONG_NS
        self.is_long |= trace.ranges_where(lambda style: style.key.is_input or style.key.kind == "compile")
        if not len(trace.work):  # the few ranges in a recording's gaps are all that it knows
            self.is_long |= trace.ranges_where(lambda style: style.key.kind not in (*KERNEL_KINDS, "mark"))

    def innermost(self, moments: Integers) -> Integers:
        return nesting.innermost(self.trace, np.full(len(moments), self.thread), moments)

    def long_range_at(self, moments: Integers) -> Integers:
        found = self.innermost(moments)
        rows = np.flatnonzero(found != NONE)
        while len(rows := rows[~self.is_long[found[rows]]]):
            found[rows] = self.trace.ranges.parent[found[rows]]
            rows = rows[found[rows] != NONE]
        return found

    def calls_of(self, *roles: Role) -> Calls:
        return self.calls[np.isin(self.calls.role, roles)]

    def waits(self) -> Calls:
        """Without those that prepare a launch, as when Kokkos waits for its constant memory."""
        waits, launches = self.calls_of(Role.WAIT), self.calls_of(Role.LAUNCH)
        around = self.innermost(waits.start)
        next_launch = np.append(launches.start, LATEST)[np.searchsorted(launches.start, waits.end)]
        is_kokkos = np.array([path.key.kind in ("for", "reduce", "scan") for path in self.trace.paths], bool)
        prepares = look_up(is_kokkos, self.trace.path_of(around), False) & (
            next_launch < look_up(self.trace.ranges.end, around)
        )
        return waits[~prepares]

    def places_of(self, waits: Calls, busy: Busy) -> Integers:
        """Outside all ranges, and in Kokkos' fence behind a kernel, a wait is known by the work before it."""
        paths, order = self.trace.paths, np.argsort(busy.launched, kind="stable")
        before = look_up(busy.path[order], last_before(busy.launched[order], waits.start - 1))
        follows = [path.key.is_kokkos_fence and "parallel_" in path.key.name for path in paths]
        around = self.trace.path_of(self.innermost(waits.start))
        return first_known(np.where(look_up(np.array(follows, bool), around, False), NONE, around), before)

    def cuts(self) -> Integers:
        ranges, calls = self.trace.ranges[self.stack][self.is_long[self.stack]], self.calls
        calls = calls[(calls.end - calls.start >= _LONG_NS) | np.isin(calls.role, _BLOCKING)]
        return np.concatenate([ranges.start, ranges.end, calls.start, calls.end, self.trace.stack_samples.start])


_BLOCKING = (Role.WAIT, Role.ALLOCATE, Role.FREE, Role.COMMUNICATE)


def _cut(gaps: Gaps, cuts: Integers) -> tuple[Integers, Integers, Integers]:
    """The start, end and gap of each piece."""
    cuts = cuts[cuts < look_up(gaps.ready, last_before(gaps.start, cuts))]
    start = np.unique(np.concatenate([gaps.start, gaps.ready[gaps.ready < gaps.end], cuts[cuts >= gaps.start[0]]]))
    gap = last_before(gaps.start, start)
    return start, np.minimum(np.append(start[1:], gaps.end[-1]), gaps.end[gap]), gap


def _open_at(calls: Calls, moments: Integers) -> Integers:
    """A call that is under way at each moment, or NONE."""
    found = look_up(last_to_end(calls.end), last_before(calls.start, moments))
    return np.where(look_up(calls.end, found) > moments, found, NONE)


def _profiler_ns(host: _Host, gaps: Gaps) -> Integers:
    """For each gap: what the profiler added to the host's time between the launches around it."""
    overhead, times = host.trace.overhead, [gaps.last_launch, np.maximum(gaps.next_launch, gaps.last_launch)]
    starts = (host.trace.ranges.start[host.stack], host.traced_calls)
    ranges, calls = (np.diff(np.searchsorted(start, times), axis=0)[0] for start in starts)
    found: Integers = np.minimum(overhead.range_ns * ranges + overhead.call_ns * calls, gaps.ready - gaps.start)
    return found


def _after_waits(waits: Calls, waited: Integers, middle: Integers, ns: Integers, is_launch: Flags) -> Flags:
    """Had the host not waited, it would have been that far ahead, and these launches would have been hidden."""
    wait, so_far = last_before(waits.start, middle), np.cumsum(ns * is_launch)
    since_wait = so_far - look_up(so_far, np.searchsorted(wait, wait) - 1, 0)
    hidden: Flags = is_launch & (since_wait <= look_up(waited, wait))
    return hidden


def explain(trace: Trace, thread: int, busy: Busy, gaps: Gaps) -> Pieces:
    host, paths = _Host(trace, thread), trace.paths
    start, end, gap = _cut(gaps, host.cuts())
    ns, middle, following = end - start, (start + end) // 2, gaps.following[gap]
    around = host.long_range_at(middle)
    path, next_path = trace.path_of(around), look_up(busy.path, following)
    waits, memory = host.waits(), host.calls_of(Role.ALLOCATE, Role.FREE)
    transfers = busy[busy.transfer > 0]
    transfers = transfers[np.argsort(transfers.launched, kind="stable")]
    transfer = _open_at(Calls(transfers.launched, transfers.ready), middle)

    evident = {
        "other": middle >= gaps.ready[gap],
        "compile": paths.are_within(path, ["compile"]),
        "input": paths.are_inside(path, lambda key: key.is_input),
        "allocation": _open_at(memory, middle) != NONE,
        "communication": _open_at(host.calls_of(Role.COMMUNICATE), middle) != NONE,
        "sync": (transfer != NONE) | (_open_at(waits, middle) != NONE),
    }
    if not len(trace.work):
        evident["sync"] = paths.are_within(path, ["fence"])
    part = np.select(list(evident.values()), [PART[name] for name in evident], NONE)

    # The rest is the host's own time. How much of it lies between two launches tells launching from other work.
    is_rest = part == NONE
    rest_ns = sums(gap, ns * is_rest, len(gaps))
    profiler_ns = _profiler_ns(host, gaps)
    is_launching = np.zeros(len(paths), bool)
    is_launching[busy.path[busy.path != NONE]] = True
    in_launch = paths.are_within(path, KERNEL_KINDS) & look_up(is_launching, path, False)
    in_launch |= _open_at(host.calls_of(Role.LAUNCH, Role.LAUNCH_GRAPH), middle) != NONE
    between_ns = sums(gap, ns * (is_rest & ~in_launch), len(gaps)) - profiler_ns
    is_launch = is_rest & np.where(in_launch, ns < _HOST_WORK_NS, between_ns[gap] <= _BETWEEN_LAUNCHES_NS)
    is_launch &= bool(len(trace.work) or np.isin(busy.part, (PART["compute"], PART["launch"])).any())
    first_wait, last_wait = np.searchsorted(waits.start, gaps.last_launch), last_before(waits.start, gaps.next_launch)
    has_wait = last_wait >= first_wait
    waited = covered_before(waits.end, busy.start, busy.end) - covered_before(waits.start, busy.start, busy.end)
    waited_before = np.append(0, np.cumsum(waited))
    would_hide_ns = 1.1 * (waited_before[last_wait + 1] - waited_before[first_wait])
    is_exposed = has_wait & (rest_ns < np.clip(would_hide_ns, _HOST_WORK_NS, _MOST_HIDDEN_NS))
    is_sync = (is_rest & is_exposed[gap]) | _after_waits(waits, waited, middle, ns, is_launch)
    part = np.select([~is_rest, is_sync, is_launch], [part, PART["sync"], PART["launch"]], PART["host"])
    # Waits around an allocation are a part of it.
    has_memory = np.not_equal(*np.searchsorted(memory.start, [gaps.last_launch, gaps.next_launch]))
    part[(part == PART["sync"]) & (transfer == NONE) & has_memory[gap]] = PART["allocation"]

    is_wait = (part == PART["sync"]) & (transfer == NONE) & (len(waits) > 0)
    wait = np.maximum(last_before(waits.start, middle), np.where(has_wait[gap], last_wait[gap], NONE))
    is_transfer = (part == PART["sync"]) & (transfer != NONE)
    path = np.select(
        [is_transfer, is_wait, part == PART["launch"], part == PART["other"], part == PART["allocation"]],
        [
            look_up(transfers.path, transfer),
            look_up(host.places_of(waits, busy), wait),
            first_known(next_path, path),
            NONE,
            first_known(path, next_path),
        ],
        path,
    )
    for_host = (profiler_ns[gap] * (ns / np.maximum(gaps.ready - gaps.start, 1)[gap])).astype(np.int64)
    for_nodes = np.minimum(ns, trace.overhead.node_ns) * look_up(busy.is_node, following, False)
    return Pieces(
        start,
        ns,
        part,
        path,
        look_up(transfers.transfer, transfer, 0) * is_transfer,
        np.where(evident["other"], for_nodes, for_host),
        np.where(is_wait, len(gaps) + wait, gap),
        around,
    )
