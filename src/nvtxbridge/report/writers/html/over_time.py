"""Durations, copies and counters over the run. Work that came before the first range has negative times."""

import collections
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nvtxbridge._messages import printable
from nvtxbridge.report.model.keys import Key
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.trace.arrays import LATEST, NONE, Integers, distinct
from nvtxbridge.report.trace.tables import COPY, Ranges, Trace, Work, climb

_MOST_BINS = 64
_MOST_PENDING = 1 << 18
_FURTHEST_NS = 1 << 60
Reals = NDArray[np.float64]


class _Cells(NamedTuple):
    """Each stands for the values of one series in one bin."""

    series: Integers
    time: Integers  # of the last value
    last: Reals
    number: Reals
    total: Reals
    peak: Reals


class _Bins:
    """Many series in the same few bins, whose width doubles as the times spread. Memory does not grow with events."""

    def __init__(self) -> None:
        self.series: dict[Hashable, int] = {}
        self._shift, self._earliest, self._latest = 0, _FURTHEST_NS, -_FURTHEST_NS
        self._parts: list[_Cells] = []
        self._pending = 0

    @property
    def width(self) -> int:
        return 1 << self._shift

    @property
    def numbers(self) -> range:
        return range(self._earliest >> self._shift, (self._latest >> self._shift) + 1)

    def add(self, names: Sequence[Hashable], which: Integers, time: Integers, value: NDArray[Any]) -> None:
        """`which` gives each value's series, as an index into `names`. A name of None drops its values."""
        known = [-1 if name is None else self.series.setdefault(name, len(self.series)) for name in names]
        series = np.array(known, np.int64)[which]
        kept = series >= 0
        if not kept.any():
            return
        time, real = np.clip(time[kept], -_FURTHEST_NS, _FURTHEST_NS), value[kept].astype(np.float64)
        self._earliest, self._latest = min(self._earliest, int(time.min())), max(self._latest, int(time.max()))
        while len(self.numbers) > _MOST_BINS:
            self._shift += 1
        self._parts.append(_Cells(series[kept], time, real, np.ones(len(real)), real, real))
        self._pending += len(real)
        if self._pending > _MOST_PENDING:
            self._merge()

    def _merge(self) -> None:
        old = _Cells._make(map(np.concatenate, zip(*self._parts, strict=True)))
        places, cell = np.unique(
            old.series * _MOST_BINS + (old.time >> self._shift) - self.numbers[0], return_inverse=True
        )
        time, last, peak = np.full(len(places), -_FURTHEST_NS), np.zeros(len(places)), np.full(len(places), -np.inf)
        np.maximum.at(time, cell, old.time)
        np.maximum.at(peak, cell, old.peak)
        is_last = old.time == time[cell]
        last[cell[is_last]] = old.last[is_last]
        sums = (np.bincount(cell, values).astype(np.float64) for values in (old.number, old.total))
        self._parts, self._pending = [_Cells(places // _MOST_BINS, time, last, next(sums), next(sums), peak)], 0

    def cells(self) -> Iterator[tuple[Any, int, float, float, float, float]]:
        """Each one's series, bin (from 0), last value, number, total and peak. A series' bins come in order."""
        if self._parts:
            self._merge()
            names, first = list(self.series), self.numbers[0]
            for series, time, *figures in zip(*(column.tolist() for column in self._parts[0]), strict=True):
                yield names[series], (time >> self._shift) - first, *figures


class _Collector:
    def __init__(self, places: Mapping[Key, int], folded: Mapping[Key, Key], copying: Container[Key]) -> None:
        self.bins, self._places, self._folded, self._copying = _Bins(), places, folded, copying

    def _add_durations(
        self, clock: str, key_of: Callable[[int], Key | None], which: Integers, start: Integers, ns: Integers
    ) -> None:
        present, index = distinct(which)
        named = map(key_of, present.tolist())
        places = (key and self._places.get(self._folded.get(key, key)) for key in named)
        self.bins.add([None if place is None else (clock, place) for place in places], index, start, ns)

    def _add_alike(self, name: Hashable, time: Integers, value: NDArray[Any]) -> None:
        self.bins.add([name], np.zeros(len(time), np.int64), time, value)

    def _add_ranges(self, trace: Trace, ranges: Ranges, shift: int) -> None:
        start = ranges.start + shift
        self._add_durations("host", lambda code: trace.styles[code].key, ranges.style, start, ranges.end - ranges.start)
        copies = [code for code, style in trace.styles.items() if style.key.kind == "copy"]
        is_copy = (ranges.value > 0) & np.isin(ranges.style, copies)
        self._add_alike(("copies", "Kokkos deep copies"), start[is_copy], ranges.value[is_copy])

    def _add_runs(self, trace: Trace, work: Work, shift: int) -> None:
        """A run is one call of a range, or one replay of it, with all the work inside it."""
        scopes, duration = trace.scopes, work.end - work.start
        is_nccl = trace.is_work_communication[trace.is_work_counted]
        keys = [self._folded.get(path.key, path.key) for path in trace.paths]
        is_collective = np.array([key.is_communication for key in keys], bool)
        is_copying = np.array([key in self._copying for key in keys], bool)
        first, time = np.full(len(scopes), LATEST), np.zeros(len(scopes), np.int64)
        columns = (values[work.owner != NONE] for values in (work.owner, work.start, duration, work.computes, is_nccl))
        for scope, start, ns, computes, communicates in climb(scopes, *columns):
            path = scopes.path[scope]
            counts = (computes != is_copying[path]) & (is_collective[path] | ~communicates)
            np.add.at(time, scope[counts], ns[counts])
            np.minimum.at(first, scope[counts], start[counts])
        ran = np.flatnonzero(time)
        self._add_durations("gpu", keys.__getitem__, scopes.path[ran], first[ran] + shift, time[ran])

    def _add_work(self, trace: Trace, work: Work, shift: int) -> None:
        if len(work):
            self._add_runs(trace, work, shift)
        start, duration, path = work.start + shift, work.end - work.start, trace.path_of(work.owner)
        # What a region launches directly is only a part of its work, and has a name of its own.
        owners = (index for index in distinct(path)[0].tolist() if index != NONE)
        own = ~np.isin(path, [index for index in owners if trace.paths[index].key.kind not in ("region", "section")])
        self._add_durations("gpu", lambda code: trace.work_names[code].key, work.name[own], start[own], duration[own])
        for code, name in trace.work_names.items():
            if name.sort == COPY:
                self._add_alike(("copies", name.key.name), start[work.name == code], work.bytes[work.name == code])

    def add(self, trace: Trace, process: int, shift: int) -> None:
        for first in range(0, len(trace.ranges), _MOST_PENDING):
            ranges = trace.ranges[first : first + _MOST_PENDING]
            self._add_ranges(trace, ranges[trace.counts(ranges.start)], shift)
        self._add_work(trace, trace.work[trace.is_work_counted], shift)
        for name, time, value in trace.samples:
            self._add_alike(("counter", name, process), time + shift, value)


def _levels(cells: list[tuple[int, float, float]], count: int) -> Reals:
    """Each bin's peak, which may be the value that the bin before left behind."""
    levels = np.full(count, np.nan)
    for number, last, peak in cells:
        levels[number], levels[number + 1 :] = np.fmax(levels[number], peak), last
    return levels


def of(report: Report, traces: Iterable[Trace], places: Mapping[Key, int], copying: Container[Key]) -> dict[str, Any]:
    """A name's GPU time is that of its kernels or, if it is among `copying`, of its copies. Copies are summed over the
    processes; of a counter, the highest process's level is shown."""
    sources = [source for source in report.sources if source.format != "ncu"]
    origin = min((source.origin_ns + source.idle_ns for source in sources), default=0)
    collector = _Collector(places, report.names.folded, copying)
    for process, trace in enumerate(traces):
        collector.add(trace, process, min(max(trace.process.source.origin_ns - origin, -_FURTHEST_NS), _FURTHEST_NS))
    bins, count = collector.bins, len(collector.bins.numbers)
    durations: dict[str, dict[int, list[list[int]]]] = {"host": {}, "gpu": {}}
    copies: dict[str, list[float]] = collections.defaultdict(lambda: [0] * count)
    samples = collections.defaultdict(list)
    for (sort, name, *process_of), number, last, calls, total, peak in bins.cells():
        if sort == "copies":
            copies[printable(name)][number] = total
        elif sort == "counter":
            samples[(name, *process_of)].append((number, last, peak))
        else:
            durations[sort].setdefault(name, []).append([number, round(calls), round(total / calls), round(peak)])
    highest: dict[str, Reals] = {}
    for (name, _), cells in samples.items():
        highest[name] = np.fmax(_levels(cells, count), highest.get(name, np.nan))
    cuts = [source.origin_ns - origin + source.timeline_end_ns for source in sources if source.timeline_end_ns]
    return {
        "cut_ns": min(cuts, default=None),
        "peaks": {printable(name): counter.max for name, counter in report.counters.items()},
        "origin": "first range" if any(source.idle_ns for source in sources) else "start of the profile",
        "start_ns": bins.numbers.start * bins.width if count else 0,
        "bin_ns": bins.width,
        "bins": count,
        "durations": durations,
        "copies": copies,
        "counters": {printable(name): np.nan_to_num(values).tolist() for name, values in highest.items()},
    }
