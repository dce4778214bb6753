"""Takes the marks that tell a range's work out of the ranges, and ties them to their ranges and to the GPU's work."""

import numpy as np

from nvtxbridge.report.model import workloads
from nvtxbridge.report.model.keys import WORK
from nvtxbridge.report.trace import nesting, order, storage
from nvtxbridge.report.trace.arrays import (
    EARLIEST,
    NONE,
    Flags,
    Integers,
    for_codes,
    groups,
    last_before,
    look_up,
    rows_where,
    taken,
)
from nvtxbridge.report.trace.intervals import last_to_end
from nvtxbridge.report.trace.storage import by_block
from nvtxbridge.report.trace.tables import Trace


def set_aside(trace: Trace) -> None:
    """An operator's mark stands at its end, and has its duration."""
    texts = {code: style.key.name for code, style in trace.styles.items() if style.key.kind == WORK}
    if not texts:
        return
    trace.workloads = {code: own for code, text in texts.items() if (own := workloads.of(text))}
    is_mark = trace.ranges_where(lambda style: style.key.kind == WORK)
    marks, trace.ranges = trace.ranges[is_mark], trace.ranges[~is_mark]
    trace.styles = {code: style for code, style in trace.styles.items() if code not in texts}
    trace.operations = marks.where(by_block(lambda style: np.isin(style, list(trace.workloads)), marks.style))
    trace.operations.start = by_block(
        lambda end, ns: end - np.maximum(ns, 0), trace.operations.end, trace.operations.value
    )
    order.by_start(trace.operations)


def where(trace: Trace, trait: str) -> Flags:
    found: Flags = for_codes(lambda own: getattr(own, trait), trace.workloads, trace.operations.style, bool)
    return found


def find_ranges(trace: Trace) -> None:
    """A start/end range may be outside the tree. Its mark follows its start."""
    if not len(operations := trace.operations):
        return
    operations.parent = nesting.innermost(trace, operations.thread, operations.end)
    in_spans = np.flatnonzero(where(trace, "in_span"))
    for thread, rows in groups(operations.thread[in_spans]):
        if stack := trace.stacks.get(thread):
            found = last_before(trace.ranges.start[stack], operations.end[in_spans[rows]])
            operations.parent[in_spans[rows]] = np.where(found == NONE, NONE, found + stack.start)


def _innermost(start: Integers, end: Integers, longest: Integers, moments: Integers) -> Integers:
    """They nest two deep at most. `longest` is `last_to_end` of them."""
    found = last_before(start, moments)
    found = np.where(look_up(end, found, EARLIEST) >= moments, found, look_up(longest, found))
    return np.where(look_up(end, found, EARLIEST) >= moments, found, NONE)


def find_their_work(trace: Trace) -> None:
    operations, work = trace.operations, trace.work
    if not (len(operations) and len(work)):
        return
    work.operation, is_operator = storage.full(len(work), NONE, np.int32), ~where(trace, "is_given")
    for thread, rows in groups(work.made_on):
        own = rows_where(is_operator & (operations.thread == thread))
        start, end = taken(operations.start, own), taken(operations.end, own)
        longest = last_to_end(end)
        for some in (rows[block] for block in storage.blocks(len(rows))):
            work.operation[some] = look_up(own, _innermost(start, end, longest, work.made[some]))
