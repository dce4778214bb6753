"""When the device worked, and the gaps in which it did not.

With several GPUs, it works whenever any of them does. Without GPU times, its work is the host's kernels and copies."""

# ruff: noqa: RUF009 (`column` returns a dataclass field)

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.model import steps
from nvtxbridge.report.model.keys import COPY_TO_DEVICE, COPY_TO_HOST, Key
from nvtxbridge.report.trace import jitted_calls, nesting
from nvtxbridge.report.trace.arrays import (
    EARLIEST,
    LATEST,
    NONE,
    Flags,
    Integers,
    Running,
    Table,
    column,
    joined,
    last_before,
    look_up,
    present,
    rows_where,
    running_max,
    taken,
)
from nvtxbridge.report.trace.intervals import Cover
from nvtxbridge.report.trace.sorting import order_of, rows_in_order
from nvtxbridge.report.trace.storage import blocks, by_block, collected
from nvtxbridge.report.trace.tables import Ranges, Trace

PART = {name: code for code, name in enumerate(steps.PARTS)}
TRANSFERS = ("", steps.PINNED, steps.PAGEABLE, steps.ROUND_TRIP)
_ON_GPU = ("compute", "communication", "copy")
_ON_HOST = ("input", "compile", "communication", "compute", "launch", "copy")
"""Which part counts where two overlap. On the host, a collective may lie inside an operator."""
_LATENCY_NS = 20_000


@dataclass
class Busy(Table):
    """In the order of their starts."""

    start: Integers
    end: Integers
    part: Integers
    path: Integers
    launched: Integers
    ready: Integers
    """By then an idle device would have begun it."""
    transfer: Integers
    is_node: Flags


@dataclass
class Gaps(Table):
    start: Integers = column()
    end: Integers = column()
    ready: Integers = column()
    """Until then, the host had not yet handed over the next work."""
    following: Integers = column()
    """That work's row, or NONE."""
    last_launch: Integers = column()
    next_launch: Integers = column()


def _transfers(trace: Trace) -> Integers:
    """Each piece of work's place in TRANSFERS."""
    work, found = trace.work, np.zeros(len(trace.work), np.int8)
    is_down, is_up = (trace.work_where(lambda name: name.key == key) for key in (COPY_TO_HOST, COPY_TO_DEVICE))  # noqa: B023
    rows = np.flatnonzero((is_down | is_up) & trace.is_work_counted)
    rows = rows[work.bytes[rows] >= steps.LEAST_TRANSFER_BYTES]
    size = work.bytes[rows]
    returns = np.isin(size, np.intersect1d(size[is_down[rows]], size[is_up[rows]]))
    found[rows] = np.select([returns, trace.work_where(lambda name: name.is_pageable)[rows]], [3, 2], 1)
    return found


def on_gpu(trace: Trace, low: int, high: int) -> Busy:
    work, transfer = trace.work, _transfers(trace)
    part = np.where(work.computes, np.int8(PART["compute"]), np.int8(PART["copy"]))
    part[trace.is_work_communication] = PART["communication"]

    def of(rows: Integers) -> Busy:
        rows = rows[(work.end[rows] > low) & (work.start[rows] < high)]
        start, call = work.start[rows], work.call[rows]
        ready = np.where(call == NONE, start, look_up(trace.calls.end, call) + _LATENCY_NS)
        path = jitted_calls.whole_calls(trace, trace.path_of(work.scope[rows]))
        launched = work.launched[rows]
        return Busy(start, work.end[rows], part[rows], path, launched, ready, transfer[rows], work.node[rows] > 0)

    return joined(map(of, rows_in_order(work.start)))


def _holds_up(key: Key) -> bool:
    return key.is_input or key.kind == "compile"


def on_host(trace: Trace, thread: int, low: int, high: int, launches: frozenset[Key]) -> Busy:
    """It also has the loop's compilations and waits for input, since kernels lie around and inside those."""
    every, paths = trace.ranges, trace.paths
    around = by_block(lambda start, end: (end > low) & (start < high), every.start, every.end)
    is_work = trace.ranges_where(lambda style: style.key.is_communication and style.key.kind in KERNEL_KINDS)
    outermost = nesting.outermost_of(trace, [*KERNEL_KINDS, "copy"])
    for rows in blocks(len(outermost)):
        is_work[outermost[rows]] = True
    is_work &= around & ~paths.are_inside(every.path, _holds_up)
    around &= trace.ranges_where(lambda style: _holds_up(style.key))
    holding_up = rows_where(around)
    rows = collected([rows_where(is_work), holding_up[every.thread[holding_up] == thread]])
    ranges = Ranges(every.start, every.end, path=every.path)[taken(rows, order_of(taken(every.start, rows)))]
    parts = np.array([PART[steps.host_part(path.key, "host", path.key in launches)] for path in paths], np.int8)
    start, nothing = ranges.start, np.zeros(len(ranges), np.int8)
    return Busy(start, ranges.end, look_up(parts, ranges.path), ranges.path, start, start, nothing, nothing > 0)


def exposed(busy: Busy, low: int, high: int, on_gpu: bool) -> Iterator[tuple[Busy, Integers]]:
    """Block by block: the time of each row that no earlier row covers, nor one whose part takes precedence."""
    parts = sorted(present(busy.part), key=lambda part: (_ON_GPU if on_gpu else _ON_HOST).index(steps.PARTS[part]))
    covers, precedes = {}, np.zeros(len(busy), bool)
    for part in parts:
        covers[part] = Cover(taken(busy.start, precedes), taken(busy.end, precedes))
        precedes |= busy.part == part
    reach = {part: Running(np.maximum, low) for part in parts}
    for some in busy.in_blocks():
        start, end, found = np.clip(some.start, low, high), np.clip(some.end, low, high), np.zeros(len(some), np.int64)
        for part in parts:
            rows = np.flatnonzero(some.part == part)
            own_start = np.maximum(start[rows], reach[part].with_last(end[rows])[:-1])
            own_end = np.maximum(end[rows], own_start)
            found[rows] = own_end - own_start - covers[part].within(own_start, own_end)
        yield some, found


def gaps(busy: Busy, low: int, high: int) -> Iterator[Gaps]:
    """Block by block. There may be one before each row, and one after the last."""
    reach, latest_launch = Running(np.maximum, low), running_max(busy.launched)
    for rows in blocks(len(busy) + 1):
        following = np.arange(rows.start, rows.stop)
        following[following == len(busy)] = NONE
        start = np.clip(reach.with_last(busy.end[rows])[: len(following)], low, high)
        end = np.clip(look_up(busy.start, following, high), low, high)
        start, end, following = (values[end > start] for values in (start, end, following))
        ready = np.clip(look_up(busy.ready, following, LATEST), start, end)
        last_launch = look_up(latest_launch, last_before(busy.start, start), EARLIEST)
        next_launch = np.minimum(look_up(busy.launched, following, LATEST), end)
        yield Gaps(start, end, ready, following, np.where(last_launch == EARLIEST, start, last_launch), next_launch)
