"""The count, sum and spread of many durations, for all call paths at once."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nvtxbridge.report.model.histogram import SUB_BITS, Histogram
from nvtxbridge.report.trace.arrays import LATEST, Integers, sums

_BUCKETS = 64 << SUB_BITS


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


def _extremes(operation: np.ufunc, path: Integers, values: Integers, size: int, neutral: int) -> Integers:
    result = np.full(size, neutral)
    operation.at(result, path, values)
    return result


def _histograms(path: Integers, duration: Integers) -> Iterator[dict[int, int]]:
    """For each path that occurs, in order."""
    cells = buckets_of(duration)
    cells += np.multiply(path, _BUCKETS, dtype=np.int64)
    cells.sort()
    firsts = np.flatnonzero(np.append(True, cells[1:] != cells[:-1]))
    owner, bucket = np.divmod(cells[firsts], _BUCKETS)
    buckets, counts = bucket.tolist(), np.diff(firsts, append=len(cells)).tolist()
    bounds = [*np.flatnonzero(np.diff(owner, prepend=-1)).tolist(), len(owner)]
    for low, high in itertools.pairwise(bounds):
        yield dict(zip(buckets[low:high], counts[low:high], strict=True))


def spreads(path: Integers, start: Integers, duration: Integers) -> Iterator[Spread]:
    if not len(path):
        return
    size = int(path.max()) + 1
    first_start = _extremes(np.minimum, path, start, size, LATEST)
    earliest = np.flatnonzero(start == first_start[path])
    columns = (
        np.arange(size),
        calls := np.bincount(path),
        sums(path, duration, size),
        _extremes(np.minimum, path, duration, size, LATEST),
        _extremes(np.maximum, path, duration, size, 0),
        first_start,
        _extremes(np.maximum, path[earliest], duration[earliest], size, 0),
    )
    figures = zip(*(column[calls > 0].tolist() for column in columns), strict=True)
    for row, counts in zip(figures, _histograms(path, duration), strict=True):
        yield Spread._make((*row, Histogram(counts)))
