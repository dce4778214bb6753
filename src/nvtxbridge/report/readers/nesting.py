"""Finds the call paths in one thread's ranges, and the innermost range at given moments. It loops over levels
of depth and over blocks, never over ranges."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nvtxbridge.report.model.process import CallPath, Key, Totals
from nvtxbridge.report.model.timeline import Integers

BLOCK = 1 << 18
DEEPEST = 256


class Intervals(NamedTuple):
    start: Integers
    end: Integers
    code: Integers
    bytes: Integers

    def pick(self, which: slice | NDArray[Any]) -> "Intervals":
        return Intervals(*(column[which] for column in self))


class PathTable:
    def __init__(self, key_of: Callable[[int], Key]) -> None:
        self.paths: list[CallPath] = []
        self._places: dict[tuple[int, Key], int] = {}
        self._key_of = key_of

    def place(self, parent: int, key: Key) -> int:
        if (parent, key) not in self._places:
            self._places[parent, key] = len(self.paths)
            self.paths.append(CallPath(parent, key, Totals(total_ns=0, self_ns=0)))
        return self._places[parent, key]

    def locate(self, parents: Integers, codes: Integers) -> Integers:
        """The path of each range, given its parent's."""
        distinct_codes, code_index = np.unique(codes, return_inverse=True)
        pairs, pair_index = np.unique((parents + 1) * len(distinct_codes) + code_index, return_inverse=True)
        parent, code = np.divmod(pairs, len(distinct_codes))
        keys = map(self._key_of, distinct_codes[code].tolist())
        return np.array(list(map(self.place, (parent - 1).tolist(), keys)), np.int64)[pair_index]

    def count(self, path: Integers, ranges: Intervals) -> None:
        order = np.argsort(path, kind="stable")
        path, duration = path[order], (ranges.end - ranges.start)[order]
        firsts = np.flatnonzero(np.diff(path, prepend=-1))
        columns = [path[firsts], np.diff(firsts, append=len(path)), np.add.reduceat(ranges.bytes[order], firsts)]
        columns += [operation.reduceat(duration, firsts) for operation in (np.add, np.minimum, np.maximum)]
        for index, count, copied, total, least, most in zip(*(column.tolist() for column in columns), strict=True):
            parent, _, totals = self.paths[index]
            totals.add(Totals(count=count, total_ns=total, self_ns=total, min_ns=least, max_ns=most, bytes=copied))
            if parent >= 0:
                self.paths[parent].totals.add(Totals(self_ns=-total))

    def add_unnested(self, ranges: Intervals) -> None:
        if len(ranges.start):
            self.count(self.locate(np.full(len(ranges.start), -1), ranges.code), ranges)


def _in_order(ranges: Intervals) -> Intervals:
    if np.all(ranges.start[1:] > ranges.start[:-1]):
        return ranges
    order = np.lexsort((-ranges.end, ranges.start))
    for column in ranges:  # in place, to hold one spare column at a time
        column[:] = column[order]
    return ranges


def _nest_block(block: Intervals, table: PathTable) -> tuple[Integers, Integers]:
    """Each range's parent, as an index into the block, and its path."""
    index = np.arange(len(block.start))
    ended_before = np.searchsorted(np.sort(np.maximum(block.end, block.start + 1)), block.start, side="right")
    depth = np.minimum(index - ended_before, DEEPEST).astype(np.int16)
    parent, path = np.full(len(index), -1), np.empty(len(index), np.int64)
    above = None
    for level in np.split(np.argsort(depth, kind="stable"), np.cumsum(np.bincount(depth))[:-1]):
        if above is not None:
            parent[level] = above[np.searchsorted(above, level) - 1]
        path[level] = table.locate(parent[level] if above is None else path[parent[level]], block.code[level])
        above = level
    return parent, path


def _innermost(block: Intervals, parent: Integers, moments: Integers) -> Integers:
    found = np.searchsorted(block.start, moments, side="right") - 1
    climbing = np.flatnonzero(found >= 0)
    while len(climbing := climbing[block.end[found[climbing]] < moments[climbing]]):
        found[climbing] = parent[found[climbing]]
        climbing = climbing[found[climbing] >= 0]
    return found


def nest(ranges: Intervals, moments: Integers, table: PathTable) -> Integers:
    """Adds the ranges to the table. Returns the path that was innermost at each moment, or -1."""
    ranges = _in_order(ranges)
    order = np.argsort(moments)
    moments = moments[order]
    innermost = np.full(len(moments), -1)
    still_open = ranges.pick(slice(0))
    for first in range(0, len(ranges.start), BLOCK):
        fresh = ranges.pick(slice(first, first + BLOCK))
        block = Intervals(*(np.concatenate(pair) for pair in zip(still_open, fresh, strict=True)))
        parent, path = _nest_block(block, table)
        table.count(path[len(still_open.start) :], fresh)
        next_start = ranges.start[first + BLOCK] if first + BLOCK < len(ranges.start) else np.iinfo(np.int64).max
        asked = slice(*np.searchsorted(moments, [fresh.start[0], next_start]))
        found = _innermost(block, parent, moments[asked])
        innermost[order[asked]] = np.where(found >= 0, path[found], -1)
        still_open = block.pick(block.end >= next_start)
    return innermost
