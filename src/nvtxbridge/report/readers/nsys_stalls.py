"""Finds why the GPU was idle, from the CUDA calls that the host made meanwhile."""

from collections.abc import Callable

import numpy as np

from nvtxbridge.report.model.keys import OUTSIDE
from nvtxbridge.report.model.stalls import Stall, Stalls
from nvtxbridge.report.model.timeline import Integers
from nvtxbridge.report.readers.arrays import Flags, groups, pick, sums
from nvtxbridge.report.readers.call_paths import Frame, PathTable
from nvtxbridge.report.readers.gpu_work import THREAD_MASK, GpuWork
from nvtxbridge.report.readers.nsys_profile import Profile
from nvtxbridge.report.readers.nsys_tables import COPY, THREAD_BITS

_WAITS = r"cu(da)?(Stream|Device|Ctx|Event|Thread)Synchronize"
_ALLOCATES = r"(cudaMalloc|cudaHostAlloc|cuMemAlloc|cuMemHostAlloc)(?!.*Async)"
_FREES = r"(cudaFree|cuMemFree)(?!.*Async)"
_DEVICE_TO_HOST = 2
# No framework needs longer for a launch. A longer gap is the program's own work on the host.
_LAUNCH_NS = 100_000


def _covered_until(start: Integers, end: Integers) -> Callable[[Integers], Integers]:
    """For each moment, how much of the time before it the intervals cover."""
    order = np.argsort(start, kind="stable")
    reach = np.maximum.accumulate(end[order])
    start = np.maximum(start[order], np.append(start[order[:1]], reach[:-1]))
    before = np.append(0, np.cumsum(reach - start))

    def until(moments: Integers) -> Integers:
        begun = np.searchsorted(start, moments, side="right")
        covered: Integers = before[begun] - np.maximum(np.append(np.iinfo(np.int32).min, reach)[begun] - moments, 0) * (
            begun > 0
        )
        return covered

    return until


class StallFinder:
    def __init__(self, profile: Profile, number: int, gpu: GpuWork, table: PathTable) -> None:
        self._gpu, self._table = gpu, table
        rows = np.flatnonzero(profile.calls.thread >> THREAD_BITS == number)
        rows = rows[np.argsort(profile.calls.start[rows], kind="stable")]
        self._allocates, self._frees, waits = (profile.calls_named(name)[rows] for name in (_ALLOCATES, _FREES, _WAITS))
        self._to_host = (gpu.work.sort == COPY) & (gpu.work.symbol == _DEVICE_TO_HOST)
        waits |= np.isin(profile.calls.correlation[rows], gpu.work.correlation[self._to_host])
        kept = waits | self._allocates | self._frees
        self._calls = pick(profile.calls, rows[kept])
        self._allocates, self._frees, self._waits = self._allocates[kept], self._frees[kept], waits[kept]
        self._path = np.full(len(self._calls.start), -1)

    def add_thread(self, thread: int, path: Integers, at: Callable[[Integers], Integers]) -> None:
        """Takes one thread's ranges. `at` gives the innermost of them at each moment."""
        rows = np.flatnonzero(self._calls.thread == thread)
        self._path[rows] = np.append(path, -1)[at(self._calls.start[rows])]

    def add_up(self, counted: Flags) -> None:
        """Gives each call path its stalls. `counted` tells which GPU work the report covers."""
        if not counted.any():
            return
        for _, rows in groups(self._gpu.work.device):
            self._find_gaps(rows[(counted & ~self._to_host & (self._gpu.thread >= 0))[rows]])
        self._find_reallocations(int(self._gpu.launched[counted].min()))

    def _find_gaps(self, rows: Integers) -> None:
        """Looks at what the host did between the launches on either side of each gap in one device's work."""
        gpu, calls = self._gpu, self._calls
        rows = rows[np.argsort(gpu.work.start[rows], kind="stable")]
        gap = gpu.work.start[rows[1:]] - np.maximum.accumulate(gpu.work.end[rows[:-1]])
        launched_before = np.maximum.accumulate(gpu.launched[rows[:-1]])
        # Work that was queued already, such as a graph's next node, did not wait for the host.
        is_late = (gap > 0) & (gpu.launched[rows[1:]] > launched_before)
        before, after, gap, launched_before = (
            column[is_late] for column in (rows[:-1], rows[1:], gap, launched_before)
        )
        for thread, own in groups(gpu.thread[after]):
            between = np.array([launched_before[own], gpu.launched[after[own]]])
            waits, others = (np.flatnonzero((calls.thread == thread) & sort) for sort in (self._waits, ~self._waits))
            first, last = np.searchsorted(calls.start[waits], between)
            waited = np.append(0, np.cumsum(calls.end[waits] - calls.start[waits]))
            # Waits around an allocation are a part of it. Leaving a wait out saves no more than the wait took.
            is_plain = np.equal(*np.searchsorted(calls.start[others], between))
            stalled = is_plain & (last > first)
            cause = waits[first[stalled]]
            # Nor does it save the time that other programs had on the GPU, between the launch and its start.
            on_host = between[1][stalled] - calls.end[cause] + _LAUNCH_NS
            idle = np.minimum(np.minimum(gap[own], waited[last] - waited[first])[stalled], on_host)
            self._charge("sync", self._path[cause], calls.thread[cause], idle)

            is_brief = (gpu.work.end - gpu.work.start)[before[own]] <= gap[own]
            is_prompt = (gap[own] <= _LAUNCH_NS) & (gpu.work.start[after[own]] - between[1] <= _LAUNCH_NS)
            starved = own[is_plain & (last == first) & is_brief & is_prompt]
            path = gpu.forest.path[gpu.owner[after[starved]]]
            self._charge("launch", path, gpu.thread[after[starved]], gap[starved])

    def _find_reallocations(self, since: int) -> None:
        """Set-up only allocates and tear-down only frees. A loop does one after the other, again and again."""
        calls = self._calls
        rows = np.flatnonzero(~self._waits & (calls.start >= since))
        again = np.flatnonzero(self._frees[rows[:-1]] & self._allocates[rows[1:]]) + 1
        if len(again) < 2:
            return
        busy = _covered_until(self._gpu.work.start, self._gpu.work.end)
        # A free waits for the GPU, and that part of it is not lost.
        idle = np.append(0, np.cumsum((calls.end - calls.start - busy(calls.end) + busy(calls.start))[rows]))
        # The longest tenth is cut down, since a few of the stretches may hold the set-up of a new phase.
        stretches = np.diff(idle[again])
        typical = int(np.minimum(stretches, np.percentile(stretches, 90, method="lower")).mean())
        self._charge("allocation", self._users(rows[again]), calls.thread[rows[again]], np.full(len(again), typical))

    def _users(self, allocations: Integers) -> Integers:
        """The path around each allocation or, outside all ranges, that of its thread's next launch."""
        gpu, path = self._gpu, self._path[allocations]
        outside = np.flatnonzero(path < 0)
        for thread, members in groups(self._calls.thread[allocations[outside]]):
            launches = np.flatnonzero(gpu.thread == thread)
            launches = launches[np.argsort(gpu.launched[launches], kind="stable")]
            following = np.searchsorted(gpu.launched[launches], self._calls.start[allocations[outside[members]]])
            path[outside[members]] = np.append(gpu.forest.path[gpu.owner[launches]], -1)[following]
        return path

    def _charge(self, cause: str, path: Integers, thread: Integers, idle: Integers) -> None:
        outside = np.flatnonzero(path < 0)
        for number, members in groups(thread[outside]):
            path[outside[members]] = self._table.place(-1, Frame(OUTSIDE), number & THREAD_MASK)
        paths, times = self._table.paths, np.bincount(path)
        total = sums(path, idle, len(times))
        for index in np.flatnonzero(times).tolist():
            totals, found = paths[index].totals, Stalls(**{cause: Stall(int(times[index]), int(total[index]))})
            totals.stalls = Stalls.merged([totals.stalls, found]) if totals.stalls else found
