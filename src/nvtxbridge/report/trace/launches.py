"""Ties each piece of GPU work to the call that launched it."""

import numpy as np

from nvtxbridge.report.trace.arrays import NONE, Integers, for_codes, look_up, position_in, taken
from nvtxbridge.report.trace.graph_nodes import PLACE_BITS
from nvtxbridge.report.trace.sorting import order_of
from nvtxbridge.report.trace.storage import by_block
from nvtxbridge.report.trace.tables import Trace, Work


def _join_conditional_nodes(work: Work) -> None:
    """The nodes in a graph's loop or branch have no launch. Theirs is that of the graph's node which ran before."""
    work.is_conditional = np.zeros(len(work), bool)
    if not any(((some.node > 0) & (some.correlation == 0)).any() for some in work.in_blocks()):
        return
    rows = np.flatnonzero(work.node > 0)
    rows = rows[np.lexsort((work.start[rows], work.node[rows] >> PLACE_BITS))]
    is_known = work.correlation[rows] != 0
    before = rows[np.maximum.accumulate(np.where(is_known, np.arange(len(rows)), 0))]
    is_joined = ~is_known & (work.node[before] >> PLACE_BITS == work.node[rows] >> PLACE_BITS)
    work.correlation[rows[is_joined]] = work.correlation[before[is_joined]]
    work.is_conditional[rows[is_joined]] = True


def find(trace: Trace) -> None:
    calls, work = trace.calls, trace.work
    _join_conditional_nodes(work)
    order = order_of(calls.correlation)
    numbers = taken(calls.correlation, order)

    def call_of(number: Integers) -> Integers:
        return np.where(number == NONE, NONE, look_up(order, position_in(numbers, number))).astype(np.int32)

    work.call = by_block(call_of, work.correlation)
    work.thread = look_up(calls.thread, work.call)
    work.launched = by_block(
        lambda call, start: np.where(call == NONE, start, look_up(calls.start, call)), work.call, work.start
    )
    work.sort = for_codes(lambda name: name.sort, trace.work_names, work.name, np.int8)
