"""Adds the GPU's work up into the call paths of its scopes."""

from collections.abc import Iterator

import numpy as np

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.model.keys import COPY_TO_DEVICE, OUTSIDE, SYMBOL, TRANSFER, UNNAMED
from nvtxbridge.report.model.measures import Recurrence, Runs, Totals
from nvtxbridge.report.model.process import ROOT, roll_up_gpu_time
from nvtxbridge.report.trace.arrays import EARLIEST, LATEST, NONE, Integers, distinct_pairs, sums
from nvtxbridge.report.trace.durations import spreads
from nvtxbridge.report.trace.tables import COPY, GRAPH, KERNEL, Scopes, Trace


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


def climb(scopes: Scopes, scope: Integers, *columns: Integers) -> Iterator[tuple[Integers, ...]]:
    """The scopes with their columns, and then those around them, level by level."""
    while len(scope):
        yield scope, *columns
        scope = scopes.parent[scope]
        if not (has_parent := scope != NONE).all():
            scope, columns = scope[has_parent], tuple(values[has_parent] for values in columns)


def _count_runs(trace: Trace, scope: Integers, start: Integers, kernel_ns: Integers, nccl_ns: Integers) -> None:
    """A scope ran on the GPU once if any work belongs to it, however much."""
    scopes, paths = trace.scopes, trace.paths
    time, first = np.zeros(len(scopes), np.int64), np.full(len(scopes), LATEST)
    for rows, begun, ns in climb(scopes, scope, start, kernel_ns):
        np.add.at(time, rows, ns)
        np.minimum.at(first, rows, begun)
    is_collective = np.array([bool(path.totals.collective_ns) for path in paths], bool)
    for rows, ns in climb(scopes, scope[nccl_ns > 0], nccl_ns[nccl_ns > 0]):
        np.add.at(time, rows, ns * is_collective[scopes.path[rows]])
    for path, runs in zip(paths, np.bincount(scopes.path[first < LATEST], minlength=len(paths)).tolist(), strict=True):
        path.totals.gpu_count = runs
        if path.key == OUTSIDE or path.key.kind in UNNAMED:
            path.totals.count = runs
    last = np.full(len(paths), EARLIEST)
    path_of_run, first, time = (values[time > 0] for values in (scopes.path, first, time))
    np.maximum.at(last, path_of_run, first)
    for spread in spreads(path_of_run, first, time):
        totals = paths[spread.path].totals
        totals.gpu_first = (trace.process.source.origin_ns + spread.first_start, spread.first_ns)
        totals.gpu_durations = spread.histogram
        if paths[spread.path].key.kind == SYMBOL:
            totals.recurrence = Recurrence(1, 0, int(last[spread.path]) - spread.first_start)


def _list_symbols(trace: Trace, path: Integers, name: Integers, duration: Integers) -> None:
    """Takes the kernels alone."""
    paths, names, pair = distinct_pairs(path, name)
    columns = (paths, names, np.bincount(pair, minlength=len(paths)), sums(pair, duration, len(paths)))
    for place, code, times, ns in zip(*(column.tolist() for column in columns), strict=True):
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
    work, paths, counted = trace.work, trace.paths, trace.is_work_counted
    scope, sort, duration = work.scope[counted], work.sort[counted], (work.end - work.start)[counted]
    kernel_ns, path = np.where(work.computes[counted], duration, 0), trace.path_of(scope)
    size, nccl_ns = work.bytes[counted], kernel_ns * trace.is_work_communication[counted]
    is_upload = trace.work_where(lambda name: name.key == COPY_TO_DEVICE)[counted]
    columns = (kernel_ns - nccl_ns, duration - kernel_ns, size, size * (sort == COPY), size * is_upload)
    own = (sums(path, values, len(paths)).tolist() for values in columns)
    for entry, kernels, copies, moved, copied, uploaded in zip(paths, *own, strict=True):
        entry.totals.gpu_ns, entry.totals.gpu_copy_ns, entry.totals.uploaded_bytes = kernels, copies, uploaded
        if entry.key.kind == TRANSFER:
            entry.totals.bytes = moved
        elif entry.key.kind in ("kernel", "copy"):  # only Kokkos tells the size of a copy itself
            entry.totals.bytes = entry.totals.bytes or copied
    is_kernel = sort == KERNEL
    _list_symbols(trace, path[is_kernel], work.name[counted][is_kernel], duration[is_kernel])
    roll_up_gpu_time(paths)
    if nccl_ns.any():
        _add_communication(trace, sums(path, nccl_ns, len(paths)).tolist())
    _count_runs(trace, scope, work.start[counted], columns[0], nccl_ns)
    trace.process.source.untraced_graph_ns = int(duration[sort == GRAPH].sum())
