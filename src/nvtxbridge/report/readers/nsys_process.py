"""One process of an nsys export: its call paths with their figures, and its timeline."""

import functools
from collections.abc import Iterator

import numpy as np

from nvtxbridge._messages import decode
from nvtxbridge.report.model.keys import OUTSIDE, Key
from nvtxbridge.report.model.process import Elapsed, Process, Since
from nvtxbridge.report.model.timeline import Batch, DeviceWork, Integers, Ranges
from nvtxbridge.report.readers import counting, elapsed, nesting
from nvtxbridge.report.readers.arrays import NO_ROWS, Flags, distinct, groups, joined, pick
from nvtxbridge.report.readers.call_paths import Frame, PathTable
from nvtxbridge.report.readers.gpu_work import THREAD_MASK, GpuWork
from nvtxbridge.report.readers.nesting import Intervals
from nvtxbridge.report.readers.nsys_profile import Profile
from nvtxbridge.report.readers.nsys_ranges import ProcessRanges, ThreadRanges
from nvtxbridge.report.readers.nsys_stalls import StallFinder
from nvtxbridge.report.readers.nsys_tables import COPY, KERNEL, THREAD_BITS, WORK_NAMES


class Analysis:
    """Call `add_up` or `timeline`, once."""

    def __init__(self, profile: Profile, number: int, result: Process, since: Since | None) -> None:
        self._profile, self._number, self._result = profile, number, result
        self._table = PathTable()
        self._gpu = GpuWork(profile, number, self._table, result)
        self._ranges = ProcessRanges(profile, number, result, int(self._gpu.launched.max(initial=0)))
        self._cutoff = counting.EARLIEST if since is None else self._find(since)
        self._stalls = StallFinder(profile, number, self._gpu, self._table)
        self._compilations = [elapsed.Outermost(NO_ROWS, NO_ROWS, NO_ROWS)]
        self._marked_threads: list[int] = []

    def _find(self, since: Since) -> int:
        starts = np.concatenate([NO_ROWS, *self._ranges.starts_of(since.name)])
        if not len(starts):
            symbols = [number for number, named in self._profile.kernel_names.items() if named.key.name == since.name]
            starts = self._gpu.launched[(self._gpu.work.sort == KERNEL) & np.isin(self._gpu.work.symbol, symbols)]
        return counting.cutoff_at(since, starts, self._result)

    def _nest(self, thread: ThreadRanges) -> list[counting.Nested]:
        def place(parent: int, code: int) -> int:
            return self._table.place(parent, self._ranges.frames[code], thread.thread & THREAD_MASK)

        parts = list(counting.nested(thread.ranges, thread.loose, place))
        ranges, parent, path = parts[-1]
        if len(self._gpu.launched):
            innermost = functools.partial(nesting.innermost, ranges, parent)
            self._note_compilations(ranges, parent, path)
            self._gpu.add_thread(thread.thread, parent, path, innermost)
            self._stalls.add_thread(thread.thread, path, innermost)
        self._marked_threads.append(thread.thread)
        return parts

    def _note_compilations(self, ranges: Intervals, parent: Integers, path: Integers) -> None:
        within = self._table.within(frozenset(["compile"]))
        rows = np.flatnonzero(within[path] & ~within[np.append(path, -1)[parent]])
        self._compilations.append(elapsed.Outermost(ranges.start[rows], ranges.end[rows], rows + self._gpu.forest.size))

    def _recognise_kernels(self) -> dict[Key, Key]:
        """Other people's ranges are regions, but the innermost ones of Kokkos Tools' connector are kernels."""
        if self._profile.from_bridge:
            return {}
        paths, labels = self._table.paths, self._result.labels
        keys = {key for key in self._ranges.default_domain_keys() if key.kind == "region"}
        has_kokkos_kernels, launch_others = self._gpu.kokkos_only()
        if not has_kokkos_kernels and not any(path.key.name.startswith("Kokkos::") for path in paths):
            return {}
        parents = {paths[path.parent].key for path in paths if path.parent >= 0 and path.key.kind == "region"}
        kernels = {key: key._replace(kind="kernel") for key in keys - parents - launch_others}
        self._table.rename(kernels)
        self._result.labels = {kernels.get(key, key): label for key, label in labels.items()}
        return kernels

    def _finish_owners(self) -> dict[Key, Key]:
        start, end, ranges = joined(self._compilations)
        if len(ranges):
            self._gpu.give_to_compilations(ranges, start, end, self._marked_threads)
        renamed = self._recognise_kernels()
        self._gpu.replay_graphs()
        return renamed

    def add_up(self) -> None:
        sums = counting.Counting(self._table, self._result, self._cutoff)
        for thread in self._ranges.take_threads():
            for part in self._nest(thread):
                sums.add(*part)
        self._finish_owners()
        began = sums.finish()
        counted = self._gpu.launched >= self._cutoff
        if self._profile.has_gpu_work:
            self._stalls.add_up(counted)
            self._gpu.add_up(counted)
        self._measure_busy_time(began, counted)

    def _measure_busy_time(self, low: int | None, counted: Flags) -> None:
        source, work = self._result.source, self._gpu.work
        if low is None and counted.any():
            low = int(min(self._gpu.launched[counted].min(), work.start[counted].min()))
            source.elapsed = Elapsed(wall := int(work.end[counted].max()) - low, unmarked_ns=wall)
        if low is None or not source.elapsed:
            return
        high = low + source.elapsed.wall_ns
        for device, rows in groups(work.device):
            source.gpu_busy_ns[device] = elapsed.covered(work.start[rows], work.end[rows], low, high)
        if calls := self._profile.mpi_calls:
            calls = pick(calls, calls.thread >> THREAD_BITS == self._number)
            source.mpi_ns = elapsed.covered(calls.start, calls.end, low, high)

    def timeline(self) -> Iterator[Batch]:
        threads = list(self._ranges.take_threads())
        for thread in threads:
            self._nest(thread)
        renamed = self._finish_owners()
        for thread in threads:
            yield from self._host_batches(thread, renamed)
        yield from self._device_batches()
        yield from counting.with_counters_from(self._cutoff, self._profile.samples.get(self._number, []))

    def _host_batches(self, thread: ThreadRanges, renamed: dict[Key, Key]) -> Iterator[Ranges]:
        ranges = thread.ranges
        overlapping = thread.loose | self._ranges.is_span(ranges.code)
        for first in range(int(np.searchsorted(ranges.start, self._cutoff)), len(ranges.start), nesting.BLOCK):
            for apart, rows in groups(overlapping[first : first + nesting.BLOCK].astype(np.int64)):
                part = pick(ranges, rows + first)
                codes, key = distinct(part.code)
                frames = [self._ranges.frames[code] for code in codes.tolist()]
                keys, sites = [renamed.get(key, key) for key, _ in frames], [site for _, site in frames]
                size = part.bytes * np.array([key.kind == "copy" for key in keys])[key]
                columns = (key, part.start, part.end - part.start, size)
                yield Ranges(thread.thread & THREAD_MASK, keys, *columns, overlapping=bool(apart), sites=sites)

    def _device_batches(self) -> Iterator[DeviceWork]:
        frames = [*map(self._table.frame, range(len(self._table.paths))), Frame(OUTSIDE)]
        keys, sites = [frame.key for frame in frames], [frame.site for frame in frames]
        counted = np.flatnonzero(self._gpu.launched >= self._cutoff)
        for sort, rows in groups(self._gpu.work.sort[counted]):
            work, key = pick(self._gpu.work, counted[rows]), self._gpu.forest.path[self._gpu.owner[counted[rows]]]
            numbers = distinct(work.symbol)[0].tolist() if sort in (KERNEL, COPY) else []
            names = {number: self._gpu.own_key(sort, number).name for number in numbers}
            symbols = {n: decode(self._profile.symbols[n].short) for n in numbers} if sort == KERNEL else names
            columns = (work.symbol, work.start, work.end - work.start, work.device, work.stream, work.bytes)
            yield DeviceWork(WORK_NAMES[sort], keys, key % len(keys), symbols, *columns, names=names, sites=sites)
