"""What is known of the host code in a gap: the ranges on either side, and what a look at the stack found."""

import numpy as np

from nvtxbridge.report.trace.arrays import NONE, Integers, distinct_pairs, groups, last_before, look_up
from nvtxbridge.report.trace.tables import Trace

_LEAST_SAMPLED_NS = 4_000_000  # the sampler does not look sooner


def neighbours(
    trace: Trace, thread: int, start: Integers, end: Integers, around: Integers
) -> tuple[Integers, Integers]:
    """The paths of the range that ran before each piece, and of the one that begins next."""
    ranges, stack = trace.ranges, trace.stacks.get(thread, slice(0, 0))
    rows = np.arange(stack.start, stack.stop)
    last = last_before(ranges.start[stack], start)
    after = look_up(rows, last)
    climbing = np.flatnonzero((after != NONE) & (after != around))
    while len(
        climbing := climbing[
            (ranges.parent[after[climbing]] != around[climbing]) & (ranges.parent[after[climbing]] != NONE)
        ]
    ):
        after[climbing] = ranges.parent[after[climbing]]
    following = np.searchsorted(ranges.start[stack], end)
    before = look_up(rows, np.where(following < len(rows), following, NONE))
    return trace.path_of(np.where(after == around, NONE, after)), trace.path_of(before)


def samples(trace: Trace, thread: int, start: Integers, end: Integers, after: Integers, before: Integers) -> Integers:
    """The style of each piece's sample. A sample stands for the time before it, back to the last begin of a range."""
    taken, begins = trace.stack_samples, trace.ranges.start[trace.stacks.get(thread, slice(0, 0))]
    middle, found = (start + end) // 2, np.full(len(start), NONE)
    stretch, stretch_of_sample = last_before(begins, middle), last_before(begins, taken.start)
    previous = last_before(taken.start, middle)
    for rows in (previous, np.where(previous + 1 < len(taken), previous + 1, NONE)):
        is_near = (rows != NONE) & (look_up(stretch_of_sample, rows) == stretch)
        found = np.where(is_near, look_up(taken.style, rows), found)
    # Samples are rare, so a stretch that has none takes those of the others between the same two ranges, in turn.
    for _, rows in groups(distinct_pairs(after, before)[2]) if len(taken) else ():
        rows = rows[(end - start)[rows] >= _LEAST_SAMPLED_NS]
        known = found[rows][found[rows] != NONE]
        if len(known):
            missing = rows[found[rows] == NONE]
            found[missing] = np.resize(known, len(missing))
    return found
