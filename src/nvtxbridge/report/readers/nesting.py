"""Finds how one thread's ranges nest. It loops over levels of depth and over blocks, never over ranges."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nvtxbridge.report.model.timeline import Integers
from nvtxbridge.report.readers.arrays import NO_ROWS, Flags, distinct_pairs, pick

BLOCK = 1 << 18
DEEPEST = 264


class Intervals(NamedTuple):
    start: Integers
    end: Integers
    code: Integers
    """Ranges with one code have the same name and attributes."""
    bytes: Integers
    """For a task's start/end range it is the depth among its own task's, and those of the tasks that made that."""


def put_in_order(ranges: Intervals) -> None:
    """By start, with the outer range first. The functions below need this order."""
    if not np.all(ranges.start[1:] > ranges.start[:-1]):
        order = np.lexsort((-ranges.end, ranges.start))
        for column in ranges:  # in place, to hold one spare column at a time
            column[:] = column[order]


def crossing(start: Integers, end: Integers, asked: Flags) -> Flags:
    """Which of the asked ranges overlap another one without either lying inside the other.

    A range crosses nothing if the ranges that start inside it are those that end inside it. Each range gets a
    random weight, so that running sums compare these two sets for all ranges at once."""
    weight = np.random.default_rng(0).integers(1, 1 << 63, len(start), np.uint64)
    weight[end <= start] = 0
    by_end = len(end) - 1 - np.argsort(end[::-1], kind="stable")  # of equal ends, the inner range's comes first
    rows, own_end = by_end[asked[by_end]], np.flatnonzero(asked[by_end])
    started = np.cumsum(weight)
    started = started[np.searchsorted(start, end[rows]) - 1] - started[rows]
    ended = np.cumsum(np.append(np.uint64(0), weight[by_end]))
    ended = ended[own_end] - ended[np.searchsorted(end[by_end], start[rows], side="right")]
    result = np.zeros(len(start), bool)
    result[rows] = (started != ended) & (end[rows] > start[rows])
    return result


def inside_any(start: Integers, end: Integers, outer_start: Integers, outer_end: Integers) -> Flags:
    reach = np.append(np.iinfo(np.int64).min, np.maximum.accumulate(outer_end))
    inside: Flags = reach[np.searchsorted(outer_start, start, side="right")] >= end
    return inside


def locate(parents: Integers, codes: Integers, place: Callable[[int, int], int]) -> Integers:
    """The path of each range, given its parent's."""
    pairs, index = distinct_pairs(parents, codes)
    return np.array([place(parent, code) for parent, code in pairs], np.int64)[index]


def nest(ranges: Intervals, place: Callable[[int, int], int]) -> tuple[Integers, Integers]:
    """Each range's parent (or -1) and its path. `place` gives the path for a parent's path and a code."""
    parent: Any = np.full(len(ranges.start), -1, np.int32)  # narrow, since a thread may have many millions
    path: Any = np.empty(len(ranges.start), np.int32)
    still_open = NO_ROWS
    for first in range(0, len(ranges.start), BLOCK):
        rows = np.append(still_open, np.arange(first, min(first + BLOCK, len(ranges.start))))
        start, end = ranges.start[rows], ranges.end[rows]
        ended_before = np.searchsorted(np.sort(np.maximum(end, start + 1)), start, side="right")
        depth = np.minimum(np.arange(len(rows)) - ended_before, DEEPEST).astype(np.int16)
        above = None
        for level in np.split(rows[np.argsort(depth, kind="stable")], np.cumsum(np.bincount(depth))[:-1]):
            if above is not None:
                parent[level] = above[np.searchsorted(above, level) - 1]
            path[level] = locate(parent[level] if above is None else path[parent[level]], ranges.code[level], place)
            above = level
        if first + BLOCK < len(ranges.start):
            still_open = rows[end > ranges.start[first + BLOCK]]
    return parent, path


def of_other_tasks(spans: Intervals) -> Flags:
    """Which of these spans, of which none crosses another, lie inside or around one of another task.

    A span's true parent has a lower depth. Both of such a pair may hold what the other's task did."""
    apart = np.zeros(len(spans.start), bool)
    rows = np.flatnonzero(spans.bytes > 0)
    while len(rows):
        some = pick(spans, rows)
        parent, _ = nest(some, lambda parent, code: 0)
        inner = np.flatnonzero((parent >= 0) & (some.bytes[parent] >= some.bytes))
        if not len(inner):
            break
        apart[rows[inner]] = apart[rows[parent[inner]]] = True
        rows = rows[~apart[rows]]
    return apart


def innermost(ranges: Intervals, parent: Integers, moments: Integers) -> Integers:
    """The innermost range at each moment, or -1."""
    found = np.searchsorted(ranges.start, moments, side="right") - 1
    climbing = np.flatnonzero(found >= 0)
    while len(climbing := climbing[ranges.end[found[climbing]] <= moments[climbing]]):
        found[climbing] = parent[found[climbing]]
        climbing = climbing[found[climbing] >= 0]
    return found
