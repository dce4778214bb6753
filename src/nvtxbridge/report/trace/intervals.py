"""Questions about stretches of time. Each is given by an array of starts and an array of ends."""

import numpy as np

from nvtxbridge.report.trace.arrays import EARLIEST, LATEST, Flags, Integers, last_before, look_up


def union(start: Integers, end: Integers) -> tuple[Integers, Integers]:
    """The same time as intervals that are in order and do not touch."""
    if not len(start):
        return start, end
    if np.any(start[1:] < start[:-1]):
        order = np.argsort(start, kind="stable")
        start, end = start[order], end[order]
    reach = np.maximum.accumulate(end)
    is_after_gap = start[1:] > reach[:-1]
    return start[np.append(True, is_after_gap)], reach[np.append(is_after_gap, True)]


def without(some: tuple[Integers, Integers], others: tuple[Integers, Integers]) -> tuple[Integers, Integers]:
    """The time that the first intervals cover, and the others do not."""
    start, end = union(*some)
    low, high = union(np.concatenate([[EARLIEST], end, others[0]]), np.concatenate([start, [LATEST], others[1]]))
    return high[:-1], low[1:]


def covered(start: Integers, end: Integers, low: int = EARLIEST, high: int = LATEST) -> int:
    """The time between `low` and `high` that at least one interval covers."""
    start, end = union(np.clip(start, low, high), np.clip(end, low, high))
    return int((end - start).sum())


def covered_before(moments: Integers, start: Integers, end: Integers) -> Integers:
    """For each moment, how much of the time before it the intervals cover."""
    start, end = union(start, end)
    last_begun = last_before(start, moments)
    still_to_come = np.maximum(look_up(end, last_begun) - moments, 0) * (last_begun >= 0)
    before: Integers = look_up(np.cumsum(end - start), last_begun, 0) - still_to_come
    return before


def time_within(start: Integers, end: Integers, other_start: Integers, other_end: Integers) -> Integers:
    """For each of the first intervals, how much of it the others cover."""
    before = covered_before(np.append(start, end), other_start, other_end)
    return before[len(start) :] - before[: len(start)]


def overlaps(start: Integers, end: Integers) -> tuple[Integers, Integers]:
    """The time that two or more of the intervals cover."""
    order = np.argsort(start, kind="stable")
    start, end = start[order], end[order]
    shared_end = np.minimum(end[1:], np.maximum.accumulate(end)[:-1])
    return start[1:][shared_end > start[1:]], shared_end[shared_end > start[1:]]


def inside_any(start: Integers, end: Integers, outer_start: Integers, outer_end: Integers) -> Flags:
    """The outer intervals must be in the order of their starts."""
    last_begun = last_before(outer_start, start)
    inside: Flags = look_up(np.maximum.accumulate(outer_end), last_begun, EARLIEST) >= end
    return inside


def last_to_end(end: Integers) -> Integers:
    """For each interval: which of it and those before it ends last."""
    is_last_so_far = end == np.maximum.accumulate(end)
    return np.maximum.accumulate(np.where(is_last_so_far, np.arange(len(end)), 0))


def open_at(moments: Integers, start: Integers, end: Integers) -> tuple[Integers, Integers]:
    """How many intervals are open at each moment, and which one at those moments that have exactly one. They must be
    in the order of their starts."""
    begun, ended = (np.searchsorted(np.sort(times), moments, side="right") for times in (start, end))
    count = begun - ended
    return count, last_to_end(end)[begun[count == 1] - 1]


def crossing(start: Integers, end: Integers, asked: Flags) -> Flags:
    """Which of the asked intervals overlap another one without either lying inside the other. They must be in the
    order of their starts, with the longer one first.

    An interval crosses nothing if those that start inside it are those that end inside it. Each gets a random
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
