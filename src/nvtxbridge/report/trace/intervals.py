"""Questions about stretches of time. Each is given by an array of starts and an array of ends."""

from collections.abc import Iterator

import numpy as np

from nvtxbridge.report.trace import storage
from nvtxbridge.report.trace.arrays import (
    EARLIEST,
    LATEST,
    NO_ROWS,
    Flags,
    Integers,
    Running,
    last_before,
    look_up,
    running_max,
)
from nvtxbridge.report.trace.sorting import in_order
from nvtxbridge.report.trace.storage import blocks, by_block


def union(start: Integers, end: Integers) -> tuple[Integers, Integers]:
    """The same time as intervals that are in order and do not touch."""
    if not len(start):
        return start, end
    starts, ends, reach = storage.Column(), storage.Column(), Running(np.maximum, EARLIEST)
    for own_start, own_end in in_order(start, end):
        before = reach.with_last(own_end)[:-1]
        is_after_gap = (own_start > before) | (before == EARLIEST)
        starts.append(own_start[is_after_gap])
        ends.append(before[is_after_gap & (before != EARLIEST)])
    ends.append(np.array([reach.last]))
    return starts.finish(), ends.finish()


def without(some: tuple[Integers, Integers], others: tuple[Integers, Integers]) -> tuple[Integers, Integers]:
    """The time that the first intervals cover, and the others do not."""
    start, end = union(*some)
    low, high = union(np.concatenate([[EARLIEST], end, others[0]]), np.concatenate([start, [LATEST], others[1]]))
    return high[:-1], low[1:]


def covered(start: Integers, end: Integers, low: int = EARLIEST, high: int = LATEST) -> int:
    """The time between `low` and `high` that at least one interval covers."""
    found, reach = 0, Running(np.maximum, low)
    for own_start, own_end in in_order(start, end):
        own_end = np.minimum(own_end, high)
        found += int(np.maximum(own_end - np.maximum(own_start, reach.with_last(own_end)[:-1]), 0).sum())
    return found


class Cover:
    """The time that some intervals cover, made ready for many questions."""

    def __init__(self, start: Integers, end: Integers) -> None:
        self._start, self._end = union(start, end)
        so_far = Running(np.add, 0)
        self._until_end = by_block(lambda start, end: so_far(end - start), self._start, self._end)

    def _before(self, moments: Integers) -> Integers:
        last_begun = last_before(self._start, moments)
        still_to_come = np.maximum(look_up(self._end, last_begun) - moments, 0) * (last_begun >= 0)
        before: Integers = look_up(self._until_end, last_begun, 0) - still_to_come
        return before

    def within(self, start: Integers, end: Integers) -> Integers:
        """For each of these intervals, how much of it is covered."""
        if not len(self._start):
            return np.zeros(len(start), np.int64)
        found: Integers = by_block(lambda start, end: self._before(end) - self._before(start), start, end)
        return found


def time_within(start: Integers, end: Integers, other_start: Integers, other_end: Integers) -> Integers:
    """For each of the first intervals, how much of it the others cover."""
    return Cover(other_start, other_end).within(start, end) if len(start) else NO_ROWS


def overlaps(start: Integers, end: Integers) -> tuple[Integers, Integers]:
    """The time that two or more of the intervals cover."""
    starts, ends, reach = storage.Column(), storage.Column(), Running(np.maximum, EARLIEST)
    for own_start, own_end in in_order(start, end):
        shared_end = np.minimum(own_end, reach.with_last(own_end)[:-1])
        starts.append(own_start[shared_end > own_start])
        ends.append(shared_end[shared_end > own_start])
    return starts.finish(), ends.finish()


def inside_any(start: Integers, end: Integers, outer_start: Integers, outer_end: Integers) -> Flags:
    """The outer intervals must be in the order of their starts."""
    if not (len(start) and len(outer_start)):
        return np.zeros(len(start), bool)
    reach = running_max(outer_end)
    inside: Flags = by_block(
        lambda start, end: look_up(reach, last_before(outer_start, start), EARLIEST) >= end, start, end
    )
    return inside


def last_to_end(end: Integers) -> Integers:
    """For each interval: which of it and those before it ends last."""
    reach, last = Running(np.maximum, EARLIEST), Running(np.maximum, 0)
    found: Integers = storage.collected(
        last(np.where(end[rows] == reach(end[rows]), np.arange(rows.start, rows.stop), 0)) for rows in blocks(len(end))
    )
    return found


def open_at(moments: Integers, start: Integers, end: Integers) -> tuple[Integers, Integers]:
    """How many intervals are open at each moment, and which one at those moments that have exactly one. They must be
    in the order of their starts."""
    begun, ended = (np.searchsorted(np.sort(times), moments, side="right") for times in (start, end))
    count = begun - ended
    return count, last_to_end(end)[begun[count == 1] - 1]


def with_those_open(start: Integers, end: Integers, size: int) -> Iterator[Integers]:
    """Blocks of that many rows, each behind the earlier rows that are still open as it begins. The intervals must be
    in the order of their starts."""
    still_open = NO_ROWS
    for first in range(0, len(start), size):
        yield (rows := np.append(still_open, np.arange(first, min(first + size, len(start)))))
        if first + size < len(start):
            still_open = rows[end[rows] > start[first + size]]
            storage.release()


def crossing(start: Integers, end: Integers, asked: Flags) -> Flags:
    """Which of the asked intervals overlap another one without either lying inside the other. They must be in the
    order of their starts, with the longer one first."""
    found = np.zeros(len(start), bool)
    for rows in with_those_open(start, end, storage.BLOCK):
        if asked[rows].any():
            found[rows] |= _crossing(start[rows], end[rows], asked[rows])
    return found


def _crossing(start: Integers, end: Integers, asked: Flags) -> Flags:
    """An interval crosses nothing if those that start inside it are those that end inside it. Each gets a random
    weight, so that running sums compare these two sets for all intervals at once."""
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
