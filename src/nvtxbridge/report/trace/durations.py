"""The count, sum and spread of many durations, for all call paths at once."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nvtxbridge.report.model.histogram import SUB_BITS, Histogram
from nvtxbridge.report.trace.arrays import LATEST, Integers, distinct, sums

_BUCKETS = 64 << SUB_BITS
_MOST_BLOCKS = 16


class Spread(NamedTuple):
    path: int
    calls: int
    total_ns: int
    min_ns: int
    max_ns: int
    first_start: int
    first_ns: int
    histogram: Histogram


def buckets_of(durations: Integers) -> Integers:
    """histogram.bucket_of for an array: a float's exponent and leading digits are the bucket."""
    buckets = durations.astype(np.float64).view(np.int64)
    buckets >>= 52 - SUB_BITS
    buckets -= (1023 + SUB_BITS - 1) << SUB_BITS
    np.copyto(buckets, durations, where=durations < 1 << SUB_BITS)
    return buckets


class Spreads:
    """Takes the durations block by block."""

    def __init__(self, paths: int) -> None:
        self._calls, self._total_ns, self._max_ns, self._first_ns = np.zeros((4, paths), np.int64)
        self._min_ns, self._first_start = np.full((2, paths), LATEST)
        self._cells: list[tuple[Integers, Integers]] = []
        """Those that occur of a matrix with a row for each path and a column for each bucket, with their counts."""

    def add(self, path: Integers, start: Integers, duration: Integers) -> None:
        if not len(path):
            return
        path, earlier = path.astype(np.intp), self._first_start.copy()
        self._calls += np.bincount(path, minlength=len(self._calls))
        np.add.at(self._total_ns, path, duration)
        np.minimum.at(self._min_ns, path, duration)
        np.maximum.at(self._max_ns, path, duration)
        np.minimum.at(self._first_start, path, start)
        self._first_ns[self._first_start < earlier] = 0
        earliest = np.flatnonzero(start == self._first_start[path])
        np.maximum.at(self._first_ns, path[earliest], duration[earliest])
        cells = buckets_of(duration)
        cells += path * _BUCKETS
        cells.sort()
        firsts = np.flatnonzero(np.append(True, cells[1:] != cells[:-1]))
        self._cells.append((cells[firsts], np.diff(firsts, append=len(cells))))
        if len(self._cells) > _MOST_BLOCKS:
            self._merge_cells()

    def _merge_cells(self) -> None:
        cells, counts = map(np.concatenate, zip(*self._cells, strict=True))
        cells, index = distinct(cells)
        self._cells = [(cells, sums(index, counts, len(cells)))]

    def _histograms(self) -> Iterator[dict[int, int]]:
        """For each path that occurs, in order."""
        if len(self._cells) > 1:
            self._merge_cells()
        for cells, cell_counts in self._cells:
            owner, bucket = np.divmod(cells, _BUCKETS)
            buckets, counts = bucket.tolist(), cell_counts.tolist()
            bounds = [*np.flatnonzero(np.diff(owner, prepend=-1)).tolist(), len(owner)]
            for low, high in itertools.pairwise(bounds):
                yield dict(zip(buckets[low:high], counts[low:high], strict=True))

    def __iter__(self) -> Iterator[Spread]:
        paths = np.flatnonzero(self._calls)
        columns = (self._calls, self._total_ns, self._min_ns, self._max_ns, self._first_start, self._first_ns)
        figures = zip(paths.tolist(), *(column[paths].tolist() for column in columns), strict=True)
        for row, counts in zip(figures, self._histograms(), strict=True):
            yield Spread._make((*row, Histogram(counts)))
