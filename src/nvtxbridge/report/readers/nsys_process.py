"""One process of an nsys export: its call paths with their figures, and its timeline."""

import functools
from collections.abc import Iterator

import numpy as np

from nvtxbridge._messages import decode
from nvtxbridge.report.model.keys import OUTSIDE, Key
from nvtxbridge.report.model.process import Elapsed, Process, Since, Totals
from nvtxbridge.report.model.timeline import Batch, DeviceWork, Integers, Ranges
from nvtxbridge.report.readers import elapsed, nesting
from nvtxbridge.report.readers.arrays import NO_ROWS, Flags, distinct, groups, joined, pick, sums
from nvtxbridge.report.readers.call_paths import Frame, PathTable
from nvtxbridge.report.readers.durations import spreads
from nvtxbridge.report.readers.gpu_work import THREAD_MASK, GpuWork
from nvtxbridge.report.readers.nesting import Intervals
from nvtxbridge.report.readers.nsys_profile import Profile
from nvtxbridge.report.readers.nsys_ranges import ProcessRanges, ThreadRanges
from nvtxbridge.report.readers.nsys_tables import COPY, KERNEL, THREAD_BITS, WORK_NAMES

_EARLIEST, _LATEST = int(np.iinfo(np.int64).min), int(np.iinfo(np.int64).max)


class Analysis:
    """Call `add_up` or `timeline`, once."""

    def __init__(self, profile: Profile, number: int, result: Process, since: Since | None) -> None:
        self._profile, self._number, self._result = profile, number, result
        self._table = PathTable()
        self._gpu = GpuWork(profile, number, self._table, result)
        self._ranges = ProcessRanges(profile, number, result, int(self._gpu.launched.max(initial=0)))
        self._cutoff = _EARLIEST if since is None else self._find(since)
        self._outermost = [elapsed.Outermost(NO_ROWS, NO_ROWS, NO_ROWS)]
        self._compilations = [elapsed.Outermost(NO_ROWS, NO_ROWS, NO_ROWS)]
        self._marked_threads: list[int] = []

    def _find(self, since: Since) -> int:
        starts = np.concatenate([NO_ROWS, *self._ranges.starts_of(since.name)])
        if not len(starts):
            symbols = [number for number, named in self._profile.kernel_names.items() if named.key.name == since.name]
            starts = self._gpu.launched[(self._gpu.work.sort == KERNEL) & np.isin(self._gpu.work.symbol, symbols)]
        self._result.source.since_found = len(starts)
        return int(np.sort(starts)[since.number - 1]) if len(starts) >= since.number else _LATEST

    def _nest(self, thread: ThreadRanges) -> Iterator[tuple[Intervals, Integers, Integers]]:
        """The thread's ranges in parts, each with their parents and paths."""

        def place(parent: int, code: int) -> int:
            return self._table.place(parent, self._ranges.frames[code], thread.thread & THREAD_MASK)

        ranges = thread.ranges
        if thread.loose.any():
            ranges, loose = pick(ranges, ~thread.loose), pick(ranges, thread.loose)
            no_parent = np.full(len(loose.start), -1)
            yield loose, no_parent, nesting.locate(no_parent, loose.code, place)
        parent, path = nesting.nest(ranges, place)
        if len(self._gpu.launched):
            self._note_compilations(ranges, parent, path)
            self._gpu.add_thread(thread.thread, parent, path, functools.partial(nesting.innermost, ranges, parent))
        self._marked_threads.append(thread.thread)
        yield ranges, parent, path

    def _note_compilations(self, ranges: Intervals, parent: Integers, path: Integers) -> None:
        within = self._table.within(frozenset(["compile"]))
        rows = np.flatnonzero(within[path] & ~within[np.append(path, -1)[parent]])
        self._compilations.append(elapsed.Outermost(ranges.start[rows], ranges.end[rows], rows + self._gpu.forest.size))

    def _count(self, ranges: Intervals, parent: Integers, path: Integers) -> None:
        is_inner: Flags = parent >= 0
        if self._cutoff > _EARLIEST:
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
            totals.first = (self._profile.origin_ns + start, first)
            totals.bytes = copied[index] if entry.key.kind == "copy" else 0  # others' payloads may mean anything
            if entry.totals.count:
                entry.totals.add(totals)
            else:
                entry.totals = totals
            if entry.parent >= 0 and total > outside_parent[index]:
                above = paths[entry.parent].totals
                above.self_ns = max((above.self_ns or 0) - total + outside_parent[index], 0)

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
        for thread in self._ranges.take_threads():
            for part in self._nest(thread):
                self._count(*part)
        self._finish_owners()
        for path in self._table.paths:
            if path.totals.total_ns is None:  # it was only replayed, or began before the cutoff
                path.totals.total_ns = path.totals.self_ns = 0
        counted = self._gpu.launched >= self._cutoff
        if self._profile.has_gpu_work:
            self._gpu.add_up(counted)
        self._result.paths = self._table.paths
        self._measure_wall_time(counted)

    def _measure_wall_time(self, counted: Flags) -> None:
        source, ranges, work = self._result.source, joined(self._outermost), self._gpu.work
        if len(ranges.start):
            source.elapsed, low = elapsed.measure(ranges, self._table.paths), int(ranges.start.min())
        elif counted.any():
            low = int(min(self._gpu.launched[counted].min(), work.start[counted].min()))
            source.elapsed = Elapsed(wall := int(work.end[counted].max()) - low, unmarked_ns=wall)
        else:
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
            for _ in self._nest(thread):
                pass
        renamed = self._finish_owners()
        for thread in threads:
            yield from self._host_batches(thread, renamed)
        yield from self._device_batches()
        for samples in self._profile.samples.get(self._number, []):
            kept = samples.time >= self._cutoff
            yield samples._replace(time=samples.time[kept], value=samples.value[kept])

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
