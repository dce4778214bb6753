"""Adds the GPU's work up into the call paths of its scopes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.model.keys import COPY_TO_DEVICE, OUTSIDE, SYMBOL, TRANSFER, UNNAMED
from nvtxbridge.report.model.measures import Recurrence, Runs, Totals
from nvtxbridge.report.model.process import ROOT, roll_up_gpu_time
from nvtxbridge.report.trace import storage
from nvtxbridge.report.trace.arrays import EARLIEST, LATEST, Flags, Integers, Tally, sums
from nvtxbridge.report.trace.durations import Spreads
from nvtxbridge.report.trace.tables import COPY, GRAPH, KERNEL, Trace, Work, climb


def _add_communication(trace: Trace, own_ns: list[int]) -> None:
    """NCCL's kernels spin while they wait for other ranks. So they are GPU time of their collective alone."""
    for index, path in reversed(list(enumerate(trace.paths))):
        if not (ns := own_ns[index]):
            continue
        path.totals.gpu_communication_ns = ns
        if path.key.is_communication or path.key.kind == SYMBOL:
            path.totals.add(Totals(gpu_ns=ns, collective_ns=ns))
        if path.parent != ROOT:
            own_ns[path.parent] += ns


class _Counted(NamedTuple):
    """A block of the work that counts."""

    work: Work
    path: Integers
    duration: Integers
    kernel_ns: Integers
    """Without NCCL's."""
    nccl_ns: Integers
    is_upload: Flags


def _counted(trace: Trace) -> Iterator[_Counted]:
    for some in trace.by_blocks_of_work():
        every, counted = some.work, some.is_work_counted
        work = Work(every.start, every.end, name=every.name, bytes=every.bytes, sort=every.sort, scope=every.scope)
        work = work.where(counted)
        duration, is_nccl = work.end - work.start, some.is_work_communication[counted]
        is_upload = some.work_where(lambda name: name.key == COPY_TO_DEVICE)[counted]
        kernel_ns = duration * work.computes
        yield _Counted(work, trace.path_of(work.scope), duration, kernel_ns * ~is_nccl, kernel_ns * is_nccl, is_upload)


def _runs(trace: Trace) -> tuple[Integers, Integers]:
    """For each scope: when its first work began, or LATEST, and the time of its kernels."""
    scopes = trace.scopes
    first, time = storage.full(len(scopes), LATEST), storage.full(len(scopes), 0)
    is_collective = np.array([bool(path.totals.collective_ns) for path in trace.paths], bool)
    for work, _, _, kernel_ns, nccl_ns, _ in _counted(trace):
        for rows, begun, ns in climb(scopes, work.scope, work.start, kernel_ns):
            np.add.at(time, rows, ns)
            np.minimum.at(first, rows, begun)
        for rows, ns in climb(scopes, work.scope[nccl_ns > 0], nccl_ns[nccl_ns > 0]):
            np.add.at(time, rows, ns * is_collective[scopes.path[rows]])
    return first, time


def _count_runs(trace: Trace) -> None:
    """A scope ran on the GPU once if any work belongs to it, however much."""
    paths, (first, time) = trace.paths, _runs(trace)
    spreads, counts, last = Spreads(len(paths)), np.zeros(len(paths), np.int64), np.full(len(paths), EARLIEST)
    for rows in storage.blocks(len(time)):
        counts += np.bincount(trace.scopes.path[rows][first[rows] < LATEST], minlength=len(paths))
        timed = np.flatnonzero(time[rows] > 0) + rows.start
        np.maximum.at(last, trace.scopes.path[timed], first[timed])
        spreads.add(trace.scopes.path[timed], first[timed], time[timed])
    for path, runs in zip(paths, counts.tolist(), strict=True):
        path.totals.gpu_count = runs
        if path.key == OUTSIDE or path.key.kind in UNNAMED:
            path.totals.count = runs
    for spread in spreads:
        totals = paths[spread.path].totals
        totals.gpu_first = (trace.process.source.origin_ns + spread.first_start, spread.first_ns)
        totals.gpu_durations = spread.histogram
        if paths[spread.path].key.kind == SYMBOL:
            totals.recurrence = Recurrence(1, 0, int(last[spread.path]) - spread.first_start)


def _list_symbols(trace: Trace, kernels: Tally) -> None:
    for place, code, times, ns in kernels.rows():
        entry, (_, key, label, *_) = trace.paths[place], trace.work_names[code]
        if entry.key.kind in KERNEL_KINDS or (entry.key.kind == SYMBOL and entry.key != key):
            symbols = entry.totals.symbols = entry.totals.symbols or {}
            before = symbols.get(key.name, Runs(0, 0))
            symbols[key.name] = Runs(before.times + times, before.ns + ns)
            if label:
                trace.process.labels[key] = label


def add_up(trace: Trace) -> None:
    if not trace.has_gpu_times:
        return
    paths, symbols, graph_ns = trace.paths, Tally(), 0
    figures = np.zeros((6, len(paths)), np.int64)
    for work, path, duration, kernel_ns, nccl_ns, is_upload in _counted(trace):
        size, is_kernel = work.bytes, work.sort == KERNEL
        columns = (kernel_ns, duration * ~work.computes, size, size * (work.sort == COPY), size * is_upload, nccl_ns)
        figures += [sums(path, values, len(paths)) for values in columns]
        symbols.add(path[is_kernel], work.name[is_kernel], duration[is_kernel])
        graph_ns += int(duration[work.sort == GRAPH].sum())
    *own, of_nccl = figures.tolist()
    for entry, kernels, copies, moved, copied, uploaded in zip(paths, *own, strict=True):
        entry.totals.gpu_ns, entry.totals.gpu_copy_ns, entry.totals.uploaded_bytes = kernels, copies, uploaded
        if entry.key.kind == TRANSFER:
            entry.totals.bytes = moved
        elif entry.key.kind in ("kernel", "copy"):  # only Kokkos tells the size of a copy itself
            entry.totals.bytes = entry.totals.bytes or copied
    _list_symbols(trace, symbols)
    roll_up_gpu_time(paths)
    if any(of_nccl):
        _add_communication(trace, of_nccl)
    _count_runs(trace)
    trace.process.source.untraced_graph_ns = graph_ns
