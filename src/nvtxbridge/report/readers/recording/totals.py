"""The totals of recordings that have the same tree. It works a column at a time, for jobs with many ranks."""

import collections
import itertools
import operator
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from nvtxbridge import _constants as c
from nvtxbridge.report.model import workloads
from nvtxbridge.report.model.hardware import Work
from nvtxbridge.report.model.histogram import Histogram, bucket_of
from nvtxbridge.report.model.keys import SAMPLE, WORK
from nvtxbridge.report.model.measures import Recurrence, Totals
from nvtxbridge.report.model.process import ROOT, CallPath, RankFigures, Source, roll_up_work
from nvtxbridge.report.readers.recording.layout import HISTOGRAM, Columns
from nvtxbridge.report.readers.recording.tree import Tree

_COUNTS = struct.Struct(f"<{c.BUCKETS_PER_RECORD}Q")
_HISTOGRAM = struct.Struct(f"<Q{_COUNTS.size}s")  # the node and the first bucket as one number, which is a quicker key
assert _HISTOGRAM.size == HISTOGRAM.size
_WHOLE_RECORD = (1 << 8 * _COUNTS.size) - 1
_MOST_BUCKETS = 64 << c.BUCKET_BITS


class _Buckets(NamedTuple):
    """One node's histogram, which is unpacked only if a percentile is asked for."""

    records: list[tuple[int, int]]
    firsts: Sequence[int]

    def items(self) -> Iterator[tuple[int, int]]:
        parts = [zip(map(bucket_of, self.firsts), itertools.repeat(1))]
        for first_bucket, packed in self.records:
            counts = _COUNTS.unpack((packed & _WHOLE_RECORD).to_bytes(_COUNTS.size, "little"))
            parts.append(itertools.compress(enumerate(counts, first_bucket), counts))  # type: ignore[arg-type]
        return itertools.chain(*parts)


def _valid(nodes: Columns, name: str, count: list[int]) -> list[int]:
    even, odd = nodes[f"sums_0_{name}"], nodes[f"sums_1_{name}"]
    if even == odd:
        return even
    return [second if calls & 1 else first for first, second, calls in zip(even, odd, count, strict=True)]


def _add_work(totals: Totals, text: str, times: int) -> None:
    """The mark of a start/end range lies under another range here. What is stated takes the place of the rest."""
    if not (load := workloads.of(text)) or load.in_span or not times:
        return
    work, before = Work.of(load, times), totals.work
    if not before or work.is_given > before.is_given:
        totals.work = work
    elif work.is_given == before.is_given or not work.is_whole:
        totals.work = Work.merged([before, work])


def _period(totals: Totals) -> tuple[int, int] | None:
    """From the end of the first call to the end of the last."""
    if not (totals.first and (calls := totals.recurrence)):
        return None
    return (begin := sum(totals.first)), begin + calls.span_ns // calls.threads


def _forget_idle_lines(paths: list[CallPath], on_main_thread: list[CallPath]) -> None:
    """A sample has the main thread's line. While no range of that thread ends, it has no part in any loop."""
    busy = list(filter(None, (_period(path.totals) for path in on_main_thread)))
    for path in paths:
        own = _period(path.totals) if path.key.kind == SAMPLE and path.site else None
        if own and not any(begin <= own[1] and own[0] <= end for begin, end in busy):
            path.totals = Totals()


class Sum:
    def __init__(self, tree: Tree, source: Source, ns_per_tick: float) -> None:
        self.source, self._tree, self._ns_per_tick = source, tree, ns_per_tick
        self._ranks: list[int | None] = []
        self._scales: list[float] = []
        self._origins: list[int] = []  # when each process's clock read 0, in ns since 1970
        self._has_spread = True
        self._processes: list[list[list[Any]]] = []
        # A record's counts are one long integer here, so that one addition adds them all.
        self._histograms: dict[int, int] = collections.defaultdict(int)

    def add(self, header: Any, rank: int | None, nodes: Columns, histograms: bytes) -> None:
        count, scale = nodes["count"], itertools.repeat(header.ns_per_tick)

        def in_ns(ticks: list[int]) -> Iterator[float]:
            return map(operator.mul, ticks, scale)

        total, own = (list(map(round, in_ns(_valid(nodes, name, count)))) for name in ("total", "self"))
        first, starts = nodes["first_total"], nodes["first_start"]
        self._has_spread &= any(starts)  # older recordings have no first calls and no histograms
        self._ranks.append(rank)
        self._scales.append(header.ns_per_tick)
        self._origins.append(header.origin_unix_ns - round(header.origin_ticks * header.ns_per_tick))
        extremes = (list(in_ns(nodes[name])) for name in ("min", "max"))
        self._processes.append(
            [count, _valid(nodes, "bytes", count), total, own, *extremes, first, starts, nodes["last_end"]]
        )
        sums, from_bytes = self._histograms, int.from_bytes
        for place, counts in _HISTOGRAM.iter_unpack(histograms):
            sums[place] += from_bytes(counts, "little")

    def paths(self) -> list[CallPath]:
        records = collections.defaultdict(list)
        for place, counts in self._histograms.items():
            first_bucket, node = divmod(place, 1 << 32)  # the record's first two fields, read as one
            if first_bucket < _MOST_BUCKETS:
                records[node - c.FIRST_NODE].append((first_bucket, counts))
        tree, ranks, counters = self._tree, self._ranks, set(self._tree.counters)
        # From a list per process and figure to a tuple per node and figure.
        by_node = zip(*(zip(*column, strict=True) for column in zip(*self._processes, strict=True)), strict=True)
        paths: list[CallPath] = []
        places = {ROOT: ROOT}
        scales, origins, mul = self._scales, self._origins, operator.mul
        delays = [float(origin - origins[0]) for origin in origins]
        for index, (count, copied, total, own, least, most, first, start, end) in enumerate(by_node):
            if index in counters:
                continue
            if tree.keys[index].kind == WORK:
                if (parent := places.get(tree.parents[index], ROOT)) != ROOT:
                    _add_work(paths[parent].totals, tree.keys[index].name, sum(count))
                places[index] = ROOT
                continue
            totals = Totals(count=sum(count), total_ns=sum(total), self_ns=sum(own), bytes=sum(copied))
            if count[0]:
                totals.min_ns, totals.max_ns = round(min(least)), round(max(most))
                if self._has_spread:
                    began = list(map(operator.add, delays, map(mul, start, scales)))
                    scale = scales[earliest := began.index(min(began))]
                    totals.first = (origins[earliest] + int(start[earliest] * scale), round(first[earliest] * scale))
                    first_ns, span_ns = sum(first) * scale, (sum(end) - sum(start) - sum(first)) * scale
                    totals.recurrence = Recurrence(len(count), round(first_ns), round(span_ns))
                    totals.durations = Histogram(_Buckets(records.get(index, []), first), self._ns_per_tick)
            places[index] = len(paths)
            figures = RankFigures(ranks, count, total)
            paths.append(
                CallPath(places[tree.parents[index]], tree.keys[index], totals, tree.sites[index], None, figures)
            )
        if any(tree.off_main_thread[index] for index in tree.ranges):
            own = {place for index, place in places.items() if place != ROOT and not tree.off_main_thread[index]}
            _forget_idle_lines(paths, [paths[place] for place in own])
        if tree.work:
            roll_up_work(paths)
        return paths
