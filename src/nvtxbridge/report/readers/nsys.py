"""Nsight Systems' reports. GPU work belongs to the innermost range around the call that launched it."""

import contextlib
import functools
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from nvtxbridge._messages import decode
from nvtxbridge.nsight.export import export_sqlite
from nvtxbridge.report.model.process import OUTSIDE, CallPath, Counter, Key, Process, Source, Totals, roll_up_gpu_time
from nvtxbridge.report.readers import categories, nsys_tables
from nvtxbridge.report.readers.nesting import Intervals, PathTable, nest
from nvtxbridge.report.readers.nsys_tables import CODE_BITS, IS_MARK, IS_SPAN, THREAD_BITS, Export, GpuWork
from nvtxbridge.report.model.timeline import Batch, DeviceWork, Integers, Ranges

_LOW_BITS = (1 << THREAD_BITS) - 1
Opener = Callable[[], contextlib.AbstractContextManager[Export]]


class _Profile:
    """One export, whose processes are worked through one at a time."""

    def __init__(self, export: Export) -> None:
        self.export = export
        self.categories, has_plain_text = export.read_names()
        self.from_bridge = any(category != categories.RANK for _, category in self.categories)
        self.threads = export.ranges_by_thread(self.from_bridge, has_plain_text)
        self.idle_ns = min((int(part.start.min()) for parts in self.threads.values() for part in parts), default=0)
        self.work = export.gpu_work()
        self.calls = export.api_calls() if self.work else []
        self.samples = export.samples()
        self.labels = export.notes("label")
        owners = {thread >> THREAD_BITS for thread in self.threads} | set(self.samples)
        self.processes = sorted(owners.union(*(np.unique(work.process).tolist() for work in self.work.values())))


class _Analysis:
    """One process's call paths, and the path of each piece of its GPU work."""

    def __init__(self, profile: _Profile, number: int, result: Process) -> None:
        self._profile, self._number, self._result = profile, number, result
        self._key_of = functools.cache(self._decode)
        self.table = PathTable(self._key_of)
        self.work = {
            category: GpuWork(*(column[work.process == number] for column in work))
            for category, work in profile.work.items()
        }
        self._launches = {category: self._find_launches(work) for category, work in self.work.items()}
        self.owners = {category: np.full(len(work.start), -1) for category, work in self.work.items()}

    def _decode(self, code: int) -> Key:
        text = self._profile.export.string(code >> CODE_BITS)
        if self._profile.from_bridge:
            category = categories.FIRST + (code & (1 << CODE_BITS) - 1) // 4
            key = Key(decode(text), categories.kind_of(category) or "region")
            self._result.frameworks[key] = self._profile.categories.get((self._number, category), "").rpartition(" ")[0]
            label = self._profile.labels.get(text, text)
        else:
            kind = "mark" if code & IS_MARK else "section" if code & IS_SPAN else "kernel"
            key, label = Key(categories.foreign_name(text), kind), text
        if decode(label) != key.name:
            self._result.labels[key] = label
        return key

    def _find_launches(self, work: GpuWork) -> tuple[Integers, Integers]:
        """The thread (or -1) and the time of the call behind each piece of work. Ids count per process."""
        start, thread, correlation = self._profile.calls
        own = np.flatnonzero(thread >> THREAD_BITS == self._number)
        if not len(own):
            return np.full(len(work.start), -1), work.start
        own = own[np.argsort(correlation[own], kind="stable")]
        call = own[np.minimum(np.searchsorted(correlation[own], work.correlation), len(own) - 1)]
        return np.where(correlation[call] == work.correlation, thread[call], -1), start[call]

    def _take_ranges(self, thread: int) -> Intervals:
        columns = [list(parts) for parts in zip(*self._profile.threads.pop(thread), strict=True)]
        ranges = Intervals(*(np.concatenate(columns.pop(0)) for _ in Intervals._fields))  # one spare at a time
        if (is_open := ranges.end < ranges.start).any():
            launches = [int(times.max()) for _, times in self._launches.values() if len(times)]
            ranges.end[is_open] = max(int(ranges.end.max()), int(ranges.start.max()), *launches) + 1
            self._result.notes.append("ranges that were open when the capture ended count up to the last event.")
        return ranges

    def nest_threads(self) -> Iterator[tuple[int, Intervals]]:
        for thread in [thread for thread in self._profile.threads if thread >> THREAD_BITS == self._number]:
            ranges = self._take_ranges(thread)
            yield thread & _LOW_BITS, ranges
            if (is_span := (ranges.code.astype(np.uint8) & IS_SPAN).astype(bool)).any():
                self.table.add_unnested(ranges.pick(is_span))
                ranges = ranges.pick(~is_span)
            rows = {category: np.flatnonzero(threads == thread) for category, (threads, _) in self._launches.items()}
            moments = [self._launches[category][1][chosen] for category, chosen in rows.items()]
            found = nest(ranges, np.concatenate([np.empty(0, np.int64), *moments]), self.table)
            for category, chosen in rows.items():
                self.owners[category][chosen], found = found[: len(chosen)], found[len(chosen) :]

    def as_batches(self, thread: int, ranges: Intervals) -> Iterator[Ranges]:
        for first in range(0, len(ranges.start), 1 << 18):
            block = ranges.pick(slice(first, first + (1 << 18)))
            for overlapping in (False, True):
                part = block.pick((block.code & IS_SPAN > 0) == overlapping)
                codes, key = np.unique(part.code, return_inverse=True)
                keys = list(map(self._key_of, codes.tolist()))
                if keys:
                    yield Ranges(thread, keys, key, part.start, part.end - part.start, part.bytes, overlapping)

    def paths(self) -> list[CallPath]:
        paths = [*self.table.paths, CallPath(-1, OUTSIDE, Totals())]
        for category, work in self.work.items():
            owners = self.owners[category] % len(paths)
            times = np.zeros(len(paths), np.int64)
            np.add.at(times, owners, work.end - work.start)
            for path, time in zip(paths, times.tolist(), strict=True):
                is_copy = category in ("copy", "fill")
                path.totals.add(Totals(gpu_ns=0 if is_copy else time, gpu_copy_ns=time if is_copy else 0))
            paths[-1].totals.count += int(np.count_nonzero(self.owners[category] < 0))
        for path in paths[:-1]:
            path.totals.self_ns = max(path.totals.self_ns or 0, 0)
        roll_up_gpu_time(paths)
        return paths if paths[-1].totals.count else paths[:-1]


def _call_parents_regions(process: Process) -> None:
    """Other tools' ranges carry no kind, but one with ranges inside it is no kernel."""
    parents = {process.paths[path.parent].key for path in process.paths if path.parent >= 0 and path.key.kind != "mark"}
    regions = {key: key._replace(kind="region") for key in parents}
    process.paths = [path._replace(key=regions.get(path.key, path.key)) for path in process.paths]
    process.labels = {regions.get(key, key): label for key, label in process.labels.items()}


def _timeline(open_export: Opener, number: int) -> Iterator[Batch]:
    with open_export() as export:
        profile = _Profile(export)
        analysis = _Analysis(profile, number, Process(Source(file="", format="")))
        for thread, ranges in analysis.nest_threads():
            yield from analysis.as_batches(thread, ranges)
        keys = [*(path.key for path in analysis.table.paths), OUTSIDE]
        for category, work in analysis.work.items():
            key, symbols = analysis.owners[category] % len(keys), export.symbols(category, work.symbol)
            columns = (work.symbol, work.start, work.end - work.start, work.device, work.stream, work.bytes)
            yield DeviceWork(category, keys, key, symbols, *columns)
        yield from profile.samples.get(number, [])


def _read(file: Path, open_export: Opener) -> Iterator[Process]:
    with open_export() as export:
        profile = _Profile(export)
        metadata = {decode(key): decode(value) for key, value in export.notes("metadata").items()}
        run = export.notes("run")
        for number in profile.processes:
            source = Source(file=str(file), format="nsys", pid=number & _LOW_BITS, program=export.program(number))
            source.origin_ns, source.timeline = export.origin_ns(), functools.partial(_timeline, open_export, number)
            source.idle_ns, source.run = profile.idle_ns, decode(run.get(b"id", b""))
            told = profile.categories.get((number, categories.RANK), "")
            if rank := re.fullmatch(r"rank (\d{1,7}) of (\d{1,6})", told):
                source.rank, source.ranks = int(rank[1]), int(rank[2])
            process = Process(source, metadata=metadata, from_bridge=profile.from_bridge)
            source.sampled = b"sampled" in run
            analysis = _Analysis(profile, number, process)
            for _ in analysis.nest_threads():
                pass
            process.paths = analysis.paths()
            for name, _, values in profile.samples.get(number, []):
                process.counters[name] = Counter(len(values), float(values.min()), float(values.max()))
            if not profile.from_bridge and analysis.table.paths:
                _call_parents_regions(process)
                process.notes.append("it has no range of the bridge, so those of NVTX's default domain are shown.")
            yield process


def read_sqlite(file: Path) -> Iterator[Process]:
    return _read(file, functools.partial(nsys_tables.opened, file.absolute(), file))


@contextlib.contextmanager
def _exported(file: Path) -> Iterator[Export]:
    with tempfile.TemporaryDirectory(prefix="nvtxbridge-") as folder:
        export_sqlite(file, Path(folder, "export.sqlite"))
        with nsys_tables.opened(Path(folder, "export.sqlite"), file) as export:
            yield export


def read_report(file: Path) -> Iterator[Process]:
    return _read(file, functools.partial(_exported, file.absolute()))
