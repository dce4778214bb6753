"""Adds up the FLOP and the bytes of each call path, and the least time that the GPU needs for them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from nvtxbridge.report.model.devices import MEMORY, Device
from nvtxbridge.report.model.hardware import Bound, Limit, Products, Work
from nvtxbridge.report.model.keys import COPY_ON_DEVICE
from nvtxbridge.report.model.matrix_kernels import Units, units_of
from nvtxbridge.report.model.measures import Totals
from nvtxbridge.report.model.process import roll_up_work
from nvtxbridge.report.model.workloads import EITHER, Workload
from nvtxbridge.report.trace import operations, storage
from nvtxbridge.report.trace.arrays import (
    NONE,
    Flags,
    Integers,
    Table,
    Tally,
    distinct_pairs,
    largest_in,
    look_up,
    rows_where,
    sums,
    taken,
)
from nvtxbridge.report.trace.intervals import time_within
from nvtxbridge.report.trace.sorting import rows_in_order
from nvtxbridge.report.trace.storage import blocks, by_block
from nvtxbridge.report.trace.tables import COPY, FILL, Trace, climb

_LEAST_COPY_BYTES = 1 << 20
_SLACK = 1.02  # a clock may run a little above the one that the device states
_LAUNCH_NS, _REACHED_OF_TENSOR, _REACHED_OF_MEMORY = 5000, 0.7, 0.85


@dataclass
class _Runs(Table):
    """Each is one execution of a workload."""

    path: Integers
    workload: Integers
    ns: Integers
    """On the GPU. It is 0 where that says nothing, as when other processes took turns with it."""
    name: Integers
    """That of its longest piece of work, or NONE."""


def _is_disturbed(trace: Trace) -> Flags:
    """A transfer has another limit than the memory, and processes take turns on a GPU."""
    work = trace.work
    found: Flags = (work.sort == COPY) & ~trace.work_where(lambda name: name.key == COPY_ON_DEVICE)
    for device, (start, end) in trace.foreign_work.items():
        rows = np.flatnonzero(work.device == device)
        found[rows] |= time_within(work.start[rows], work.end[rows], start, end) > 0
    return found


def _on_host(trace: Trace) -> Iterator[_Runs]:
    for own in trace.operations.in_blocks():
        own = own[own.parent != NONE]
        own = own[trace.counts(trace.ranges.start[own.parent])]
        yield _Runs(trace.ranges.path[own.parent], own.style, np.zeros(len(own), np.int64), np.full(len(own), NONE))


def _replay(node: Integers, correlation: Integers) -> Integers:
    return np.where(node > 0, correlation, 0)


def _of_operators(trace: Trace, is_disturbed: Flags) -> Iterator[_Runs]:
    """A graph runs an operator once in each replay."""
    work = trace.work
    chosen = rows_where(trace.is_work_counted & (work.operation != NONE))

    def batch_of(rows: Integers) -> Integers:
        """The work of one run has one number, and so is never split between two blocks."""
        replay = _replay(work.node[rows], work.correlation[rows])
        return np.where(replay == 0, work.operation[rows], len(trace.operations) + replay)

    for some in rows_in_order(by_block(batch_of, chosen)):
        rows = chosen[some]
        duration = work.end[rows] - work.start[rows]
        operation, _, run = distinct_pairs(work.operation[rows], _replay(work.node[rows], work.correlation[rows]))
        main, ns = rows[largest_in(run, duration)], sums(run, duration, len(operation))
        ns[run[is_disturbed[rows]]] = 0
        yield _Runs(trace.path_of(work.scope[main]), trace.operations.style[operation], ns, work.name[main])


def _of_scopes(trace: Trace, is_disturbed: Flags) -> Iterator[_Runs]:
    """Those whose work the program or a compiler has stated. A capture runs nothing, but each replay does."""
    work, scopes = trace.work, trace.scopes
    counted = rows_where(trace.is_work_counted & ~trace.is_work_of_compiler)
    stated = trace.operations[operations.where(trace, "is_given")] if len(trace.operations) else trace.operations
    code, name = (storage.full(len(scopes), NONE, np.int32) for _ in range(2))
    has_run = np.zeros(len(scopes), bool)
    if len(stated) and len(stated := stated[stated.parent != NONE]):
        code[stated.parent], has_run[stated.parent] = stated.style, trace.counts(trace.ranges.start[stated.parent])
    for replays, captures in trace.replayed:
        code[replays], has_run[captures] = code[captures], False
    for own, codes in trace.stated:
        code[own] = codes
    ns, disturbed_ns = (storage.full(len(scopes), 0) for _ in range(2))
    for some in rows_in_order(taken(work.scope, counted)):  # which keeps the work of a scope together
        rows = counted[some]
        scope, duration = work.scope[rows], work.end[rows] - work.start[rows]
        for around, own_ns, is_own_disturbed in climb(scopes, scope, duration, is_disturbed[rows].astype(np.int8)):
            np.add.at(ns, around, own_ns)
            np.add.at(disturbed_ns, around, own_ns * is_own_disturbed)
        main = largest_in(scope, duration)
        name[scope[main]] = work.name[rows[main]]
    for block in blocks(len(scopes)):
        rows = np.flatnonzero((code[block] != NONE) & (has_run[block] | (ns[block] > 0))) + block.start
        yield _Runs(scopes.path[rows], code[rows], ns[rows] * (10 * disturbed_ns[rows] <= ns[rows]), name[rows])


def _best(device: Device, load: Workload, units: Units) -> tuple[float, str] | None:
    """The least time of one call in ns, and the limit that sets it."""
    precision = load.precision
    if precision == EITHER:
        precision = "tf32" if units.uses_tensor_cores else "fp32"
    elif precision == "fp64" and (units.uses_tensor_cores or not load.is_given):
        precision = "fp64 tensor"
    if not device.bandwidth or (load.flops and not device.peak(precision)):
        return None
    best = max((load.bytes / device.bandwidth, MEMORY), (load.flops and load.flops / device.peak(precision), precision))
    is_doubtful = load.precision == EITHER and best[1] != MEMORY and not units.is_matrix_kernel
    return (1e9 * best[0], best[1]) if best[0] and not is_doubtful else None


def _on_tensor_cores(device: Device, load: Workload) -> float | None:
    peak = device.peak("tf32" if load.precision == EITHER else load.precision) * _REACHED_OF_TENSOR
    if not (peak and load.flops and device.bandwidth):
        return None
    return _LAUNCH_NS + 1e9 * max(load.flops / peak, load.bytes / device.bandwidth / _REACHED_OF_MEMORY)


def _bounds(device: Device, load: Workload, symbol: str, times: int, ns: int) -> Totals:
    units, found = units_of(symbol), Totals()
    if best := _best(device, load, units):
        fits_into_cache = best[1] == MEMORY and load.bytes <= 2 * device.cache_bytes
        if best[0] * times <= _SLACK * ns or fits_into_cache:  # otherwise the model is wrong for this call
            found.bounds = {Limit(device, best[1]): Bound(ns, min(best[0] * times, ns))}
    if (units.could_use_them or units.is_misaligned) and (fast_ns := _on_tensor_cores(device, load)):
        found.products = {symbol: Products(ns, min(fast_ns * times, ns), load.odd_size)}
    return found


def _add(trace: Trace, every: Iterable[_Runs], replaces: bool = False) -> None:
    """What is stated `replaces` what was counted."""
    tally, untimed = Tally(), NONE - 1
    names = max(trace.work_names, default=0) + 1 - untimed
    for runs in every:  # a sort is a cell of a matrix, with a row for each workload and a column for each name
        column = np.where(runs.ns > 0, runs.name, untimed) - untimed
        tally.add(runs.path, runs.workload.astype(np.int64) * names + column, runs.ns)
    rows = list(tally.rows())
    for path, *_ in rows if replaces else ():
        trace.paths[path].totals.work = trace.paths[path].totals.bounds = None
    for path, sort, times, ns in rows:
        load, name, found = trace.workloads[sort // names], sort % names + untimed, Totals()
        if ns and trace.device:
            found = _bounds(trace.device, load, "" if name == NONE else trace.work_names[name].mangled, times, ns)
        found.work = Work.of(load, times)
        trace.paths[path].totals.add(found)


def _add_plain_copies(trace: Trace, device: Device, is_disturbed: Flags) -> bool:
    """The profiler tells the size of a copy or a fill, whatever the framework."""
    work = trace.work
    rows = np.flatnonzero((work.bytes >= _LEAST_COPY_BYTES) & ~is_disturbed & trace.is_work_counted)
    rows = rows[look_up(work.operation, rows) == NONE]
    duration, path = work.end[rows] - work.start[rows], trace.path_of(work.scope[rows])
    best_ns = np.minimum(work.bytes[rows] * np.where(work.sort[rows] == FILL, 1e9, 2e9) / device.bandwidth, duration)
    ns, best_ns = sums(path, duration, len(trace.paths)), np.bincount(path, best_ns, len(trace.paths))
    for index in np.flatnonzero(ns).tolist():
        trace.paths[index].totals.add(Totals(bounds={Limit(device, MEMORY): Bound(int(ns[index]), best_ns[index])}))
    return len(rows) > 0


def add_up(trace: Trace) -> None:
    if not len(trace.work):
        if len(trace.operations):
            _add(trace, _on_host(trace))
            roll_up_work(trace.paths)
        return
    device = trace.device
    if not (trace.workloads or device):
        return
    is_disturbed = _is_disturbed(trace)
    has_any = bool(device and device.bandwidth and _add_plain_copies(trace, device, is_disturbed))
    if len(trace.operations):
        _add(trace, _of_operators(trace, is_disturbed))
    if any(load.is_given for load in trace.workloads.values()):
        _add(trace, _of_scopes(trace, is_disturbed), replaces=True)
    if has_any or trace.workloads:
        roll_up_work(trace.paths)
