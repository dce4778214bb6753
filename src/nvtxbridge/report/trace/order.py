"""Puts the ranges in the order that later passes need: by thread, then by start, and the outer one first."""

import itertools

import numpy as np

from nvtxbridge.report.trace.arrays import Integers
from nvtxbridge.report.trace.tables import Ranges, Trace


def by_start(ranges: Ranges) -> None:
    if not np.all(ranges.start[1:] > ranges.start[:-1]):
        ranges.reorder(np.lexsort((-ranges.end, ranges.start)))


def _runs(threads: Integers) -> list[tuple[int, slice]]:
    bounds = [0, *(np.flatnonzero(threads[1:] != threads[:-1]) + 1).tolist(), len(threads)]
    return [(int(threads[low]), slice(low, high)) for low, high in itertools.pairwise(bounds) if low < high]


def by_thread(trace: Trace, threads: Integers | None = None) -> None:
    """`threads` gives the stack for each range, if that is not its own thread's."""
    ranges = trace.ranges
    threads = ranges.thread.copy() if threads is None else threads
    if np.any(threads[1:] < threads[:-1]):
        ranges.reorder(np.argsort(threads, kind="stable"))
        threads.sort()
    trace.stacks = dict(_runs(threads))
    del threads  # sorting needs the room
    for rows in trace.stacks.values():
        by_start(ranges[rows])
