"""On a GPU, PyTorch runs the backward pass on a thread of its own, while the caller of backward() waits.

Read apart, the regions around backward() would lack that GPU time. So the two threads get one stack."""

import numpy as np

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.trace import order
from nvtxbridge.report.trace.arrays import (
    NONE,
    Integers,
    occurring,
    taken,
)
from nvtxbridge.report.trace.intervals import inside_any, union
from nvtxbridge.report.trace.storage import blocks, by_block, collected
from nvtxbridge.report.trace.tables import Calls, Nesting, Ranges, Style, Trace, WorkName

_THREAD_NAME = "pt_autograd"
_FEW = 0.1


def _is_node(style: Style) -> bool:
    return style.key.is_backward_node


def _is_backward_kernel(name: WorkName) -> bool:
    label = (name.label or b"").lower()
    return b"at::native::" in label and b"backward" in label


def _stacked(trace: Trace, thread: int) -> Ranges:
    rows = trace.stacks.get(thread, slice(0))
    return Ranges(trace.ranges.start, trace.ranges.end)[rows].where(
        trace.ranges_where(lambda style: style.nesting < Nesting.SPAN, rows)
    )


def _backward_threads(trace: Trace, launching: list[int]) -> set[int]:
    """Known by their nodes' ranges, by their names or, without either, by their kernels."""
    found = set(occurring(taken(trace.ranges.thread, trace.ranges_where(_is_node))))
    found |= {thread for thread, name in trace.thread_names.items() if name.startswith(_THREAD_NAME)}
    if not found:
        marked = occurring(taken(trace.ranges.thread, trace.ranges_where(lambda style: not style.domain)))
        found = set(occurring(taken(trace.work.thread, trace.work_where(_is_backward_kernel)))).difference(marked)
    return found.intersection(launching)


def _working_times(trace: Trace, thread: int) -> tuple[Integers, Integers]:
    """When it was in a range or in a call."""
    ranges = _stacked(trace, thread)
    start, end = union(ranges.start, ranges.end)
    calls = Calls(trace.calls.start, trace.calls.end)[by_block(lambda own: own == thread, trace.calls.thread)]
    calls = calls[~inside_any(calls.start, calls.end, start, end)]  # leaves few, which are quick to sort in
    return union(collected([start, calls.start]), collected([end, calls.end]))


def _any_within(moments: Integers, start: Integers, end: Integers) -> bool:
    return bool(inside_any(moments, by_block(lambda at: at + 1, moments), start, end).any())


def _only_waits(trace: Trace, caller: int, worker: int) -> bool:
    """Not so if a part of the pass runs on the CPU, since the caller runs that part itself."""
    own, rows, (start, end) = _stacked(trace, caller), trace.stacks[caller], _working_times(trace, worker)
    events = (
        own.start,
        own.end,
        by_block(lambda at, thread: at[thread == caller], trace.calls.start, trace.calls.thread),
    )
    is_operator = trace.ranges_where(lambda style: style.key.kind in KERNEL_KINDS, rows)
    operators = Ranges(trace.ranges.start, trace.ranges.end)[rows][is_operator]
    if _any_within(start, operators.start, operators.end):
        return False
    return not any(_any_within(moments, start, end) for moments in events)


def _caller_of(trace: Trace, worker: int, marked: dict[int, Ranges]) -> int | None:
    """It ran the forward pass, so it has the most ranges. No other thread with many may be waiting as well."""
    sizes = {thread: len(ranges) for thread, ranges in marked.items() if thread != worker}
    busiest = max(sizes, key=sizes.__getitem__, default=NONE)
    likely = (thread for thread in sizes if sizes[thread] >= _FEW * sizes[busiest])
    return busiest if [thread for thread in likely if _only_waits(trace, thread, worker)] == [busiest] else None


def join_to_its_caller(trace: Trace) -> None:
    """Leaves a note where the caller is not certain."""
    launching = [thread for thread in occurring(taken(trace.work.thread, trace.work.computes)) if thread != NONE]
    workers = _backward_threads(trace, launching) if len(launching) > 1 else set()
    marked = {thread: _stacked(trace, thread) for thread in launching if workers and thread in trace.stacks}
    worker = min(workers) if len(workers) == 1 else None
    if worker is not None and (caller := _caller_of(trace, worker, marked)) is not None:
        tables = (trace.calls, trace.work, trace.nodes, trace.nccl_calls, trace.mpi_calls, trace.operations)
        for threads in (table.thread[rows] for table in tables for rows in blocks(len(table))):
            threads[threads == worker] = caller
        order.by_thread(trace, by_block(lambda own: np.where(own == worker, caller, own), trace.ranges.thread))
    elif any(
        _any_within(_working_times(trace, worker)[0], ranges.start, ranges.end)
        for worker in workers
        for thread, ranges in marked.items()
        if thread != worker
    ):
        trace.process.notes.append(
            "the regions around backward() lack the GPU time of the backward pass, because it ran on several "
            "devices, or several threads launched kernels. It counts only under the ranges of its own threads."
        )
