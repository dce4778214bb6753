"""Gives each moment in which the device waits for the host a cause and a place, from what the loop's thread did.

The gaps are cut wherever a long range or call begins or ends. Each piece then has one cause."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.model.keys import COPY_TO_DEVICE, JAX_UPLOAD
from nvtxbridge.report.model.steps import PAGEABLE
from nvtxbridge.report.trace.arrays import (
    NONE,
    Flags,
    Integers,
    Table,
    first_known,
    last_before,
    look_up,
    present,
    running_max,
    sums,
    unique,
)
from nvtxbridge.report.trace.busy import PART, TRANSFERS, Busy, Gaps
from nvtxbridge.report.trace.host_thread import HostThread
from nvtxbridge.report.trace.intervals import last_to_end, time_within
from nvtxbridge.report.trace.profiler_cost import ProfilerCost
from nvtxbridge.report.trace.sorting import order_of
from nvtxbridge.report.trace.storage import blocks, by_block
from nvtxbridge.report.trace.tables import Calls, Role, Trace

_BETWEEN_LAUNCHES_NS = 200_000  # a framework needs no longer from one operator to the next
_HOST_WORK_NS = 1_000_000  # from here on it is the program's own work, even inside a launch or after a wait
# A longer gap is a cause of its own, even if only a wait exposes it. The second limit is for the time outside launches.
_MOST_HIDDEN_NS, _MOST_HIDDEN_CODE_NS = 10_000_000, 2_500_000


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


class _Open:
    """Tells which of some calls is under way at a moment."""

    def __init__(self, calls: Calls) -> None:
        self.calls, self._last_to_end = calls, last_to_end(calls.end)

    def at(self, moments: Integers) -> Integers:
        """A call for each moment, or NONE."""
        found = look_up(self._last_to_end, last_before(self.calls.start, moments))
        return np.where(look_up(self.calls.end, found) > moments, found, NONE)


class _Run:
    """What all blocks of gaps need to know of the whole run, and what each hands on to the next."""

    def __init__(self, trace: Trace, host: HostThread, busy: Busy, gaps: Gaps) -> None:
        self.trace, self.host, self.busy, self.gap_count = trace, host, busy, len(gaps)
        self.changes = host.changes()
        transfers = busy[busy.transfer > 0]
        self.transfers = transfers[order_of(transfers.launched)]
        self.open_transfers = _Open(Calls(self.transfers.launched, self.transfers.ready))
        self.memory_calls = _Open(host.calls_of(Role.ALLOCATE, Role.FREE))
        self.launches = _Open(host.calls_of(Role.LAUNCH, Role.LAUNCH_GRAPH))
        self.waits, self.collectives = _Open(host.waits), _Open(host.collectives)
        self.end_of_waits, self.paths_of_waits = running_max(host.waits.end), host.paths_of_waits(busy)
        self.waited_ns = time_within(host.waits.start, host.waits.end, busy.start, busy.end)
        self.waited_before_ns = np.append(0, np.cumsum(self.waited_ns))
        self.is_staged, self.has_work = self._find_staged(), np.zeros(len(trace.paths), bool)
        for some in busy.in_blocks():
            self.has_work[some.path[some.path != NONE]] = True
        self.has_kernels = len(trace.work) > 0 or not {PART["compute"], PART["launch"]}.isdisjoint(present(busy.part))
        self.profiler = ProfilerCost(host, trace.cutoff)
        self._last_wait, self._launching_ns = NONE, 0

    def _find_staged(self) -> Flags:
        """JAX moves pageable data into a pinned buffer on a thread of its own, while the loop's next call waits."""
        busy = self.busy
        is_staged: Flags = busy.transfer > 0
        is_staged[is_staged] = ~self.host.makes_calls_at(busy.launched[is_staged])
        is_upload = np.array([path.key in (COPY_TO_DEVICE, JAX_UPLOAD) for path in self.trace.paths], bool)
        is_staged &= look_up(is_upload, busy.path, False)
        return is_staged

    def since_wait(self, wait: Integers, ns: Integers) -> Integers:
        """Adds the pieces' times up, beginning anew behind each wait."""
        so_far_ns = np.cumsum(ns)
        found: Integers = so_far_ns - look_up(so_far_ns, np.searchsorted(wait, wait) - 1, 0)
        found[wait == self._last_wait] += self._launching_ns
        self._last_wait, self._launching_ns = int(wait[-1]), int(found[-1])
        return found


class _Causes:
    """For a block of gaps. Its arrays have a row for each piece, unless they say that they are by gap."""

    def __init__(self, run: _Run, gaps: Gaps) -> None:
        trace, host = run.trace, run.host
        self._run, self._trace, self._host, self._busy, self._gaps = run, trace, host, run.busy, gaps
        cuts = run.changes[slice(*np.searchsorted(run.changes, [gaps.start[0], gaps.ready[-1]]))]
        cuts = by_block(lambda some: some[some < gaps.ready[last_before(gaps.start, some)]], cuts)
        self._start = unique(np.append(gaps.start, cuts))
        self._gap = last_before(gaps.start, self._start)
        end = np.minimum(np.append(self._start[1:], gaps.end[-1]), gaps.ready[self._gap])
        self._ns, self._middle = end - self._start, (self._start + end) // 2
        self._around = host.long_range_at(self._middle)
        self._path = trace.path_of(self._around)
        self._in_kernel = trace.paths.are_within(self._path, KERNEL_KINDS)

        self._transfer = run.open_transfers.at(self._middle)
        is_held_up = trace.paths.are_within(self._path, ["kernel", "copy", "fence"])
        self._is_staging = is_held_up & look_up(run.is_staged, gaps.following[self._gap], False)
        # By gap: the waits between the launches around it, and the profiler's own time.
        self._first_wait = np.searchsorted(run.end_of_waits, gaps.last_launch, side="right")
        self._last_wait = last_before(host.waits.start, gaps.next_launch)
        self._own_profiler_ns, self._profiler_ns = run.profiler.of(gaps)

    def _is_in(self, calls: _Open) -> Flags:
        is_in: Flags = calls.at(self._middle) != NONE
        return is_in

    def _in_its_gap(self, chosen: Flags) -> Integers:
        """The time of the chosen pieces in each piece's gap."""
        return sums(self._gap, self._ns * chosen, len(self._gaps))[self._gap]

    def _evident(self) -> Integers:
        """The part that a range or a call tells, or NONE for the host's own time."""
        paths, on_gpu = self._trace.paths, len(self._trace.work) > 0
        is_waiting = self._is_in(self._run.waits) if on_gpu else paths.are_within(self._path, ["fence"])
        causes = {
            "compile": paths.are_within(self._path, ["compile"]),
            "input": paths.are_inside(self._path, lambda key: key.is_input),
            "allocation": self._is_in(self._run.memory_calls),
            "communication": self._is_in(self._run.collectives),
            "sync": is_waiting | (self._transfer != NONE) | self._is_staging,
        }
        return np.select(list(causes.values()), [PART[name] for name in causes], NONE)

    def _is_launching(self, is_own: Flags) -> Flags:
        """How much of the host's own time lies between two launches tells launching from other work."""
        if not self._run.has_kernels:
            return np.zeros(len(is_own), bool)
        in_launch = (self._in_kernel & look_up(self._run.has_work, self._path, False)) | self._is_in(self._run.launches)
        between_ns = self._in_its_gap(is_own & ~in_launch) - self._own_profiler_ns[self._gap]
        found: Flags = is_own & np.where(in_launch, self._ns < _HOST_WORK_NS, between_ns <= _BETWEEN_LAUNCHES_NS)
        return found

    def _is_exposed(self, is_own: Flags, is_launching: Flags) -> Flags:
        """Had the host not waited, it would have been that far ahead, and the kernels would have hidden this time."""
        waited, waited_before = self._run.waited_ns, self._run.waited_before_ns
        first, last = self._first_wait[self._gap], self._last_wait[self._gap]
        most_ns = np.clip(1.1 * (waited_before[last + 1] - waited_before[first]), _HOST_WORK_NS, _MOST_HIDDEN_NS)
        right_after = is_own & (last >= first) & (self._in_its_gap(is_own) < most_ns)
        right_after &= self._in_its_gap(is_own & ~self._in_kernel) < _MOST_HIDDEN_CODE_NS
        wait = last_before(self._host.waits.start, self._middle)
        since_wait = self._run.since_wait(wait, self._ns * is_launching)
        found: Flags = right_after | (is_launching & (since_wait <= look_up(waited, wait)))
        return found

    def _parts(self) -> Integers:
        part, gaps = self._evident(), self._gaps
        is_own = part == NONE
        is_launching = self._is_launching(is_own)
        choices = [~is_own, self._is_exposed(is_own, is_launching), is_launching]
        part = np.select(choices, [part, PART["sync"], PART["launch"]], PART["host"])
        # Waits around an allocation are a part of it.
        allocates = np.not_equal(
            *np.searchsorted(self._run.memory_calls.calls.start, [gaps.last_launch, gaps.next_launch])
        )
        part[(part == PART["sync"]) & (self._transfer == NONE) & allocates[self._gap]] = PART["allocation"]
        return part

    def pieces(self, first_gap: int) -> Pieces:
        run = self._run
        part, gaps, gap, waits = self._parts(), self._gaps, self._gap, self._host.waits
        is_transfer = (part == PART["sync"]) & (self._transfer != NONE)
        is_staging = (part == PART["sync"]) & ~is_transfer & self._is_staging
        is_wait = (part == PART["sync"]) & ~is_transfer & ~is_staging & (len(waits) > 0)
        own_wait = np.where(self._last_wait >= self._first_wait, self._last_wait, NONE)[gap]
        wait = np.maximum(last_before(waits.start, self._middle), own_wait)
        next_path = look_up(self._busy.path, gaps.following[gap])
        places = [
            (is_transfer, look_up(run.transfers.path, self._transfer)),
            (is_wait, look_up(run.paths_of_waits, wait)),
            (part == PART["launch"], first_known(next_path, self._path)),
            (part == PART["allocation"], first_known(self._path, next_path)),
        ]
        return Pieces(
            self._start,
            self._ns,
            part,
            np.select([chosen for chosen, _ in places], [place for _, place in places], self._path),
            look_up(run.transfers.transfer, self._transfer, 0) * is_transfer + TRANSFERS.index(PAGEABLE) * is_staging,
            (self._profiler_ns[gap] * (self._ns / (gaps.ready - gaps.start)[gap])).astype(np.int64),
            np.where(is_wait, run.gap_count + wait, first_gap + gap),
            self._around,
        )


def explain(trace: Trace, thread: int, busy: Busy, gaps: Gaps) -> Iterator[Pieces]:
    """Block by block."""
    run = _Run(trace, HostThread(trace, thread), busy, gaps)
    return (_Causes(run, gaps[rows]).pieces(rows.start) for rows in blocks(len(gaps)))
