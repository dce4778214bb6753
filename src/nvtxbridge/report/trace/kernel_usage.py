"""How much of the GPU each kernel's launches can fill, and what the GPU's counters read while they ran."""

import functools
from collections.abc import Callable

import numpy as np

from nvtxbridge.report.model.devices import Device, occupancy
from nvtxbridge.report.model.hardware import Activity, Kernel, Usage
from nvtxbridge.report.trace.arrays import (
    EARLIEST,
    LATEST,
    NO_ROWS,
    NONE,
    Integers,
    distinct,
    groups,
    last_before,
    look_up,
    position_in,
    sums,
)
from nvtxbridge.report.trace.intervals import Cover, last_to_end, overlaps, time_within
from nvtxbridge.report.trace.storage import blocks, by_block, collected
from nvtxbridge.report.trace.tables import Trace, Work

_SHORTEST_NS = 20_000  # a shorter launch gains little from more blocks


def _shared_time(trace: Trace, number: int) -> Cover:
    """Other streams may fill the GPU meanwhile. NCCL's kernels do not, and other processes only stretch the launch."""
    work = trace.work
    others = Work(work.start, work.end).where(work.computes & (work.device == number) & ~trace.is_work_communication)
    shared = [overlaps(others.start, others.end), trace.foreign_work.get(number, (NO_ROWS, NO_ROWS))]
    return Cover(*map(collected, zip(*shared, strict=True)))


def _unfilled_ns(device: Device, kernels: Work, shared_time: Callable[[int], Cover]) -> Integers:
    duration, found = kernels.end - kernels.start, np.zeros(len(kernels), np.int64)
    small = np.flatnonzero((2 * kernels.blocks <= device.multiprocessors) & (duration >= _SHORTEST_NS))
    for number, rows in groups(kernels.device[small]):
        rows = small[rows]
        alone_ns = duration[rows] - shared_time(number).within(kernels.start[rows], kernels.end[rows])
        found[rows] = alone_ns * (1 - kernels.blocks[rows] / device.multiprocessors)
    return found


def _activities(trace: Trace, group_of_work: Integers, size: int) -> list[Activity]:
    """A sample covers the whole GPU. It counts if one kernel had that alone for all of its period."""
    work, found = trace.work, np.zeros((len(Activity._fields), size), np.int64)
    for number, samples in trace.gpu_samples.items():
        rows = np.flatnonzero(work.device == number)
        rows = rows[np.argsort(work.start[rows], kind="stable")]
        start, end = work.start[rows], work.end[rows]
        around = look_up(last_to_end(end), last_before(start, samples.start))
        is_own = look_up(end, around, EARLIEST) >= samples.end
        for others in filter(None, (overlaps(start, end), trace.foreign_work.get(number))):
            is_own &= time_within(samples.start, samples.end, *others) == 0
        group = np.where(is_own, look_up(group_of_work, look_up(rows, around)), NONE)
        own, group = samples[group != NONE], group[group != NONE]
        for column, values in zip(found, (np.ones_like(group), own.memory, own.issue, own.tensor), strict=True):
            column += sums(group, values, size)
    return list(map(Activity._make, found.T.tolist()))


def _numbers(trace: Trace, rows: Integers) -> tuple[Integers, int]:
    """Of each of these launches, among those of its function since the warm-up, from 1. Also gives the number of all
    launches before. A compiler's own are left out of both, as `ncu --top` leaves them out."""
    work, found = trace.work, np.zeros(len(rows), np.int64)
    recurs = (work.config != NONE) & ~trace.is_work_of_compiler
    is_early = work.launched < trace.cutoff
    of_name, is_steady = dict(groups(work.name)), recurs & ~is_early
    for name, own in groups(work.name[rows]):
        later = of_name[name][is_steady[of_name[name]]]
        found[own] = 1 + np.searchsorted(np.sort(work.start[later], kind="stable"), work.start[rows[own]])
    return found, int(np.count_nonzero(recurs & is_early))


def _group(trace: Trace) -> tuple[Integers, list[Integers]]:
    """The launches of one kernel with one config in one path are a group. Gives each launch's group, or NONE if it
    does not count, and each group's path, name and config."""
    shape = (len(trace.paths), max(trace.work_names) + 1, len(trace.configs))

    def cells_of(some: Trace) -> Integers:
        work, found = some.work, np.full(len(some.work), NONE)
        rows = np.flatnonzero(some.is_work_counted & (work.config != NONE) & ~some.is_work_communication)
        found[rows] = np.ravel_multi_index((trace.path_of(work.scope[rows]), work.name[rows], work.config[rows]), shape)
        return found

    cell = collected(map(cells_of, trace.by_blocks_of_work()))
    cells = distinct(collected(distinct(cell[rows])[0] for rows in blocks(len(cell))))[0]
    cells = cells[cells != NONE]
    return by_block(functools.partial(position_in, cells), cell), list(np.unravel_index(cells, shape))


def add_up(trace: Trace) -> None:
    work, device = trace.work, trace.device
    if not (device and trace.configs and len(work)):
        return
    group_of_work, (paths, names, codes) = _group(trace)
    if not (size := len(paths)):
        return
    configs = [trace.configs[code] for code in codes.tolist()]
    shares = {config: occupancy(device, config).share for config in set(configs)}
    warps, most = np.array([config.warps for config in configs]), np.array([shares[config] for config in configs])
    launches, ns, grids, unfilled_ns = np.zeros((4, size), np.int64)
    filled_ns, first = np.zeros(size), np.full(size, LATEST)
    shared_time = functools.cache(functools.partial(_shared_time, trace))
    for some in blocks(len(work)):
        rows = np.flatnonzero(group_of_work[some] != NONE) + some.start
        kernels = Work(work.start[rows], work.end[rows], work.device[rows], blocks=work.blocks[rows])
        group, duration = group_of_work[rows], kernels.end - kernels.start
        fill = np.minimum(kernels.blocks * warps[group] / (device.multiprocessors * device.warps), most[group])
        launches += np.bincount(group, minlength=size)
        ns += sums(group, duration, size)
        grids += sums(group, kernels.blocks, size)
        unfilled_ns += sums(group, _unfilled_ns(device, kernels, shared_time), size)
        np.add.at(filled_ns, group, duration * fill)
        np.minimum.at(first, group, rows)
    numbers, before = _numbers(trace, first)
    figures = zip(
        *(column.tolist() for column in (launches, ns, grids, filled_ns, unfilled_ns)),
        _activities(trace, group_of_work, size),
        numbers.tolist(),
        strict=True,
    )
    for path, code, config, usage in zip(paths.tolist(), names.tolist(), configs, figures, strict=True):
        totals, name = trace.paths[path].totals, trace.work_names[code]
        totals.kernels = totals.kernels or {}
        totals.kernels[Kernel(name.key.name, name.mangled, device, config)] = Usage._make((*usage, before))
