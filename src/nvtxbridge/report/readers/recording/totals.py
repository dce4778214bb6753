"""The totals of recordings that have the same tree. It works a column at a time, for jobs with many ranks."""

import collections
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from nvtxbridge import _constants as c
from nvtxbridge.report.model.histogram import Histogram, bucket_of
from nvtxbridge.report.model.process import CallPath, RankFigures, Source, Totals
from nvtxbridge.report.readers.recording.layout import HISTOGRAM, NODE
from nvtxbridge.report.readers.recording.tree import Tree

_COUNTS = struct.Struct(f"<{c.BUCKETS_PER_RECORD}Q")
_HISTOGRAM = struct.Struct(f"<II{_COUNTS.size}s")
assert _HISTOGRAM.size == HISTOGRAM.size
_MOST_BUCKETS = 64 << c.BUCKET_BITS


class _Buckets(NamedTuple):
    """One node's histogram, which is unpacked only if a percentile is asked for."""

    records: list[tuple[int, int]]
    firsts: Sequence[int]

    def items(self) -> Iterator[tuple[int, int]]:
        yield from collections.Counter(map(bucket_of, self.firsts)).items()
        for first_bucket, packed in self.records:
            counts = _COUNTS.unpack(packed.to_bytes(_COUNTS.size + 8, "little")[: _COUNTS.size])
            yield from (entry for entry in enumerate(counts, first_bucket) if entry[1])


class Sum:
    def __init__(self, tree: Tree, source: Source, ns_per_tick: float) -> None:
        self.source, self._tree, self._ns_per_tick = source, tree, ns_per_tick
        self._ranks: list[int | None] = []
        self._processes: list[list[list[int]]] = []
        # A record's counts are one long integer here, so that one addition adds them all.
        self._histograms: dict[tuple[int, int], int] = collections.defaultdict(int)

    def add(self, header: Any, rank: int | None, nodes: bytes, histograms: bytes) -> None:
        count, scale = NODE.column(nodes, "count"), header.ns_per_tick

        def valid(name: str) -> list[int]:
            both = zip(NODE.column(nodes, f"sums_0_{name}"), NODE.column(nodes, f"sums_1_{name}"), count, strict=True)
            return [odd if calls & 1 else even for even, odd, calls in both]

        first, starts = NODE.column(nodes, "first_total"), NODE.column(nodes, "first_start")
        ticks = (valid("total"), valid("self"), NODE.column(nodes, "min"), NODE.column(nodes, "max"), first)
        times = [[round(value * scale) for value in column] for column in ticks]
        origin, origin_ns = header.origin_ticks, header.origin_unix_ns
        starts = [start and origin_ns + int((start - origin) * scale) for start in starts]
        self._ranks.append(rank)
        self._processes.append([count, valid("bytes"), *times, starts, first])
        sums, from_bytes = self._histograms, int.from_bytes
        for node, first_bucket, counts in _HISTOGRAM.iter_unpack(histograms):
            sums[node, first_bucket] += from_bytes(counts, "little")

    def paths(self) -> list[CallPath]:
        records = collections.defaultdict(list)
        for (node, first_bucket), counts in self._histograms.items():
            if first_bucket < _MOST_BUCKETS:
                records[node - c.FIRST_NODE].append((first_bucket, counts))
        tree, ranks, counters = self._tree, self._ranks, set(self._tree.counters)
        # From a list per process and figure to a tuple per node and figure.
        by_node = zip(*(zip(*column, strict=True) for column in zip(*self._processes, strict=True)), strict=True)
        paths: list[CallPath] = []
        places = [-1] * (len(tree.keys) + 1)  # the last entry stands for the parent -1
        for index, (count, copied, total, own, least, most, first, start, first_ticks) in enumerate(by_node):
            if index in counters:
                continue
            totals = Totals(count=sum(count), total_ns=sum(total), self_ns=sum(own), bytes=sum(copied))
            if count[0]:
                totals.min_ns, totals.max_ns = min(least), max(most)
                if all(start):  # older recordings have neither
                    totals.first = min(zip(start, first, strict=True))
                    totals.durations = Histogram(_Buckets(records.get(index, []), first_ticks), self._ns_per_tick)
            places[index] = len(paths)
            figures = RankFigures(ranks, count, total)
            paths.append(
                CallPath(places[tree.parents[index]], tree.keys[index], totals, tree.sites[index], None, figures)
            )
        return paths
