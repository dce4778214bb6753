"""Wall time: what the outermost ranges of all threads cover, and the gaps between them."""

from typing import NamedTuple

import numpy as np

from nvtxbridge.report.model.process import CallPath, Elapsed, Gap
from nvtxbridge.report.model.timeline import Integers
from nvtxbridge.report.readers.arrays import distinct_pairs, pick, sums


class Outermost(NamedTuple):
    start: Integers
    end: Integers
    path: Integers


def covered(start: Integers, end: Integers, low: int, high: int) -> int:
    """The time between `low` and `high` that at least one interval covers."""
    order = np.argsort(start, kind="stable")
    start, reach = np.clip(start[order], low, high), np.maximum.accumulate(np.clip(end[order], low, high))
    return int(np.maximum(reach - np.maximum(start, np.append(low, reach[:-1])), 0).sum())


def measure(ranges: Outermost, paths: list[CallPath]) -> tuple[Elapsed, list[Gap]]:
    if np.any(ranges.start[1:] < ranges.start[:-1]):
        ranges = pick(ranges, np.argsort(ranges.start, kind="stable"))
    reach = np.maximum.accumulate(ranges.end)
    before = np.flatnonzero(ranges.start[1:] > reach[:-1]) + 1
    after = np.maximum.accumulate(np.where(ranges.end == reach, np.arange(len(reach)), 0))[before - 1]
    length = ranges.start[before] - reach[before - 1]
    pairs, index = distinct_pairs(ranges.path[after], ranges.path[before])
    figures = zip(pairs, np.bincount(index).tolist(), sums(index, length, len(pairs)).tolist(), strict=True)
    gaps = [Gap(paths[left].key, paths[right].key, times, total) for (left, right), times, total in figures]
    return Elapsed(int(reach[-1] - ranges.start[0]), int(length.sum())), gaps
