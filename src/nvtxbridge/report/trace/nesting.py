"""Gives each range its parent and its call path. It loops over levels of depth and over blocks, never over ranges."""

import functools
from collections.abc import Collection, Iterator

import numpy as np

from nvtxbridge.report.trace import storage
from nvtxbridge.report.trace.arrays import (
    NO_ROWS,
    NONE,
    Flags,
    Integers,
    for_codes,
    for_pairs,
    groups,
    last_before,
    look_up,
    present,
    rows_where,
    taken,
)
from nvtxbridge.report.trace.intervals import crossing, with_those_open
from nvtxbridge.report.trace.storage import by_block
from nvtxbridge.report.trace.tables import Nesting, Ranges, Scopes, Trace

BLOCK = 1 << 18
_DEEPEST = 264


def _levels(start: Integers, end: Integers) -> Iterator[tuple[Integers, Integers]]:
    """The rows of each depth with their parents' rows, which have always come earlier. No two ranges may cross."""
    for rows in with_those_open(start, end, BLOCK):
        starts, ends = start[rows], end[rows]
        ended_before = np.searchsorted(np.sort(np.maximum(ends, starts + 1)), starts, side="right")
        depth = np.minimum(np.arange(len(rows)) - ended_before, _DEEPEST).astype(np.int16)
        above = NO_ROWS
        for level in np.split(rows[np.argsort(depth, kind="stable")], np.cumsum(np.bincount(depth))[:-1]):
            yield level, look_up(above, last_before(above, level))
            above = level


def _of_other_tasks(spans: Ranges) -> Flags:
    """Which of these spans, of which none crosses another, lie inside or around one of another task.

    A span's true parent has a lower depth. Both of such a pair may hold what the other's task did."""
    apart, task_depth = np.zeros(len(spans), bool), spans.value
    while True:
        rows = np.flatnonzero((task_depth > 0) & ~apart)
        for level, parent in _levels(spans.start[rows], spans.end[rows]):
            inner, outer = rows[level[parent != NONE]], rows[parent[parent != NONE]]
            is_foreign = task_depth[outer] >= task_depth[inner]
            apart[inner[is_foreign]] = apart[outer[is_foreign]] = True
        if not apart[rows].any():
            return apart


def _find_loose(ranges: Ranges, nesting: Integers, is_of_task: Flags) -> Flags:
    """Takes one stack's ranges. The surer ones stay where two cross."""
    loose: Flags = nesting == Nesting.NEVER
    for level in sorted(set(present(nesting)) & {Nesting.STACKED, Nesting.SPAN}):
        chosen = ~loose & (nesting <= level)
        own = Ranges(ranges.start, ranges.end).where(chosen)
        loose[chosen] = crossing(own.start, own.end, nesting[chosen] == level)
    if len(rows := np.flatnonzero(is_of_task & ~loose)):
        loose[rows] = _of_other_tasks(ranges[rows])
    return loose


def _mark_loose(trace: Trace) -> None:
    ranges = trace.ranges
    ranges.is_loose = np.zeros(len(ranges), bool)
    stacks = {(style.nesting, style.domain) for style in trace.styles.values()}
    if stacks in ({(Nesting.CERTAIN, None)}, {(Nesting.STACKED, "")}):
        return  # the ranges of one stack always nest
    nesting = for_codes(lambda style: style.nesting, trace.styles, ranges.style, np.int8)
    is_of_task = trace.ranges_where(lambda s: (s.nesting, s.key.kind, s.domain) == (Nesting.SPAN, "region", None))
    for stack in trace.stacks.values():
        ranges.is_loose[stack] = _find_loose(ranges[stack], nesting[stack], is_of_task[stack])


def _in_table(found: Integers, rows: Integers | None, stack: slice) -> Integers:
    """From places among a stack's nested ranges to rows of the whole table."""
    return np.where(found == NONE, NONE, stack.start + (found if rows is None else look_up(rows, found)))


def _nest(trace: Trace, thread: int, stack: slice) -> None:
    ranges = trace.ranges

    def place(parent: int, style: int) -> int:
        return trace.paths.place(parent, trace.styles[style].frame, thread)

    loose = np.flatnonzero(ranges.is_loose[stack]) + stack.start
    ranges.path[loose] = for_pairs(place, ranges.parent[loose], ranges.style[loose])
    rows, start, end = None, ranges.start[stack], ranges.end[stack]
    if len(loose):
        rows = rows_where(~ranges.is_loose[stack])
        start, end = taken(start, rows), taken(end, rows)
        trace.nested[thread] = rows, start
    for places in _levels(start, end):
        level, parent = (_in_table(found, rows, stack) for found in places)
        ranges.parent[level] = parent
        ranges.path[level] = for_pairs(place, look_up(ranges.path, parent), ranges.style[level])


def find_parents(trace: Trace) -> None:
    _mark_loose(trace)
    ranges = trace.ranges
    ranges.parent, ranges.path = (storage.full(len(ranges), NONE, np.int32) for _ in range(2))
    trace.nested = {}
    for thread, stack in trace.stacks.items():
        _nest(trace, thread, stack)
    trace.scopes = Scopes(ranges.parent, ranges.path)


def innermost(trace: Trace, threads: Integers, moments: Integers) -> Integers:
    """The innermost range of each thread at each moment."""
    found: Integers = by_block(functools.partial(_innermost, trace), threads, moments)
    return found


def _innermost(trace: Trace, threads: Integers, moments: Integers) -> Integers:
    ranges, found = trace.ranges, np.full(len(moments), NONE)
    for thread, asked in groups(threads):
        if stack := trace.stacks.get(thread):
            rows, start = trace.nested.get(thread) or (None, ranges.start[stack])
            found[asked] = _in_table(last_before(start, moments[asked]), rows, stack)
    climbing = np.flatnonzero(found != NONE)  # from the range that began last to the first one that is still open
    while len(climbing := climbing[ranges.end[found[climbing]] <= moments[climbing]]):
        found[climbing] = ranges.parent[found[climbing]]
        climbing = climbing[found[climbing] != NONE]
    return found


def outermost_of(trace: Trace, kinds: Collection[str]) -> Integers:
    """The rows of the ranges of these kinds that lie inside no other of them."""
    ranges = trace.ranges
    if not any(style.key.kind in kinds for style in trace.styles.values()):
        return NO_ROWS
    rows = rows_where(trace.ranges_where(lambda style: style.key.kind in kinds))
    is_within = trace.paths.are_within(np.arange(len(trace.paths)), kinds)
    found: Integers = by_block(
        lambda some: some[~look_up(is_within, look_up(ranges.path, ranges.parent[some]), False)], rows
    )
    return found
