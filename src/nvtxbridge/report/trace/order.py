"""Puts the ranges in the order that later passes need: by thread, then by start, and the outer one first."""

import itertools

import numpy as np

from nvtxbridge.report.trace.arrays import Integers, groups, rows_where, taken
from nvtxbridge.report.trace.sorting import is_in_order, order_of, rows_in_order
from nvtxbridge.report.trace.storage import by_block, collected
from nvtxbridge.report.trace.tables import Ranges, Trace


def _is_by_start(ranges: Ranges) -> bool:
    return bool(by_block(np.less, ranges.start[:-1], ranges.start[1:]).all())


def by_start(ranges: Ranges) -> None:
    if not _is_by_start(ranges):
        ranges.reorder(order_of(ranges.start, ranges.end))


def _runs(threads: Integers) -> dict[int, slice]:
    bounds = [0, *(rows_where(by_block(np.not_equal, threads[1:], threads[:-1])) + 1).tolist(), len(threads)]
    return {int(threads[low]): slice(low, high) for low, high in itertools.pairwise(bounds) if low < high}


def by_thread(trace: Trace, threads: Integers | None = None) -> None:
    """`threads` gives the stack for each range, if that is not its own thread's."""
    ranges = trace.ranges
    threads = ranges.thread if threads is None else threads
    if not is_in_order(threads):
        ranges.reorder(order := collected(rows for _, rows in groups(threads)))
        threads = taken(threads, order)
    trace.stacks = _runs(threads)
    stacks = [(ranges[rows], rows.start) for rows in trace.stacks.values()]
    if not all(_is_by_start(own) for own, _ in stacks):
        order = collected(rows + first for own, first in stacks for rows in rows_in_order(own.start, own.end))
        del stacks, threads  # they would keep the old columns
        ranges.reorder(order)
