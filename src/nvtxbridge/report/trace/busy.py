"""When the device worked, and the gaps in which it did not.

With several GPUs, it works whenever any of them does. Without GPU times, its work is the host's kernels and copies."""

from dataclasses import dataclass

import numpy as np

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.model import steps
from nvtxbridge.report.model.keys import COPY_TO_DEVICE, COPY_TO_HOST, Key
from nvtxbridge.report.trace import jitted_calls, nesting
from nvtxbridge.report.trace.arrays import (
    EARLIEST,
    LATEST,
    NO_ROWS,
    NONE,
    Flags,
    Integers,
    Table,
    last_before,
    look_up,
    present,
    unique,
)
from nvtxbridge.report.trace.intervals import covered_before, union
from nvtxbridge.report.trace.tables import Trace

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
    start: Integers
    end: Integers
    ready: Integers
    """Until then, the host had not yet handed over the next work."""
    following: Integers
    """That work's row, or NONE."""
    last_launch: Integers
    next_launch: Integers


def _transfers(trace: Trace) -> Integers:
    """Each piece of work's place in TRANSFERS."""
    work, is_large = trace.work, (trace.work.bytes >= steps.LEAST_TRANSFER_BYTES) & trace.is_work_counted
    down = trace.work_where(lambda name: name.key == COPY_TO_HOST) & is_large
    up = trace.work_where(lambda name: name.key == COPY_TO_DEVICE) & is_large
    returns = np.isin(work.bytes, np.intersect1d(work.bytes[down], work.bytes[up]))
    sorts = np.select([returns, trace.work_where(lambda name: name.is_pageable)], [3, 2], 1)
    return np.where(down | up, sorts, 0)


def on_gpu(trace: Trace, low: int, high: int) -> Busy:
    work = trace.work
    collective = trace.is_work_communication
    part = np.select([collective, work.computes], [PART["communication"], PART["compute"]], PART["copy"])
    ready = np.where(work.call == NONE, work.start, look_up(trace.calls.end, work.call) + _LATENCY_NS)
    path = jitted_calls.whole_calls(trace, trace.path_of(work.scope))
    found = Busy(work.start, work.end, part, path, work.launched, ready, _transfers(trace), work.node > 0)
    rows = np.flatnonzero((work.end > low) & (work.start < high))
    return found[rows[np.argsort(work.start[rows], kind="stable")]]


def _holds_up(key: Key) -> bool:
    return key.is_input or key.kind == "compile"


def on_host(trace: Trace, thread: int, low: int, high: int, launches: frozenset[Key]) -> Busy:
    """It also has the loop's compilations and waits for input, since kernels lie around and inside those."""
    rows = nesting.outermost_of(trace, [*KERNEL_KINDS, "copy"])
    collectives = trace.ranges_where(lambda style: style.key.is_communication and style.key.kind in KERNEL_KINDS)
    if collectives.any():
        rows = unique(np.append(rows, np.flatnonzero(collectives)))
    rows = rows[~trace.paths.are_inside(trace.ranges.path[rows], _holds_up)]
    holding_up = np.flatnonzero(
        trace.ranges_where(lambda style: _holds_up(style.key)) & (trace.ranges.thread == thread)
    )
    ranges = trace.ranges[np.append(rows, holding_up)]
    ranges = ranges[(ranges.end > low) & (ranges.start < high)]
    ranges = ranges[np.argsort(ranges.start, kind="stable")]
    parts = np.array([PART[steps.host_part(path.key, "host", path.key in launches)] for path in trace.paths])
    start, nothing = ranges.start, np.zeros(len(ranges), np.int8)
    return Busy(start, ranges.end, look_up(parts, ranges.path), ranges.path, start, start, nothing, nothing > 0)


def exposed(busy: Busy, low: int, high: int, on_gpu: bool) -> Integers:
    """The time of each row that no earlier row covers, nor one whose part takes precedence."""
    start, end, found = np.clip(busy.start, low, high), np.clip(busy.end, low, high), np.zeros(len(busy), np.int64)
    taken = NO_ROWS, NO_ROWS
    for part in sorted(present(busy.part), key=lambda part: (_ON_GPU if on_gpu else _ON_HOST).index(steps.PARTS[part])):
        rows = np.flatnonzero(busy.part == part)
        own_start = np.maximum(start[rows], np.append(low, np.maximum.accumulate(end[rows])[:-1]))
        own_end = np.maximum(end[rows], own_start)
        found[rows] = own_end - own_start - covered_before(own_end, *taken) + covered_before(own_start, *taken)
        taken = union(np.append(taken[0], start[rows]), np.append(taken[1], end[rows]))
    return found


def gaps(busy: Busy, low: int, high: int) -> Gaps:
    start = np.clip(np.append(low, np.maximum.accumulate(busy.end)), low, high)
    end = np.clip(np.append(busy.start, high), low, high)
    following = np.append(np.arange(len(busy)), NONE)[end > start]
    start, end = start[end > start], end[end > start]
    ready = np.clip(look_up(busy.ready, following, LATEST), start, end)
    last_launch = look_up(np.maximum.accumulate(busy.launched), last_before(busy.start, start), EARLIEST)
    next_launch = np.minimum(look_up(busy.launched, following, LATEST), end)
    return Gaps(start, end, ready, following, np.where(last_launch == EARLIEST, start, last_launch), next_launch)
