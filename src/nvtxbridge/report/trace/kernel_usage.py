"""How much of the GPU each kernel's launches can fill, and what the GPU's counters read while they ran."""

import numpy as np

from nvtxbridge.report.model.devices import Device, occupancy
from nvtxbridge.report.model.hardware import Activity, Kernel, Usage
from nvtxbridge.report.trace.arrays import EARLIEST, NONE, Integers, distinct_pairs, groups, last_before, look_up, sums
from nvtxbridge.report.trace.intervals import last_to_end, overlaps, time_within
from nvtxbridge.report.trace.tables import Trace, Work

_SHORTEST_NS = 20_000  # a shorter launch gains little from more blocks


def _unfilled_ns(trace: Trace, device: Device, kernels: Work) -> Integers:
    """Other streams may fill the GPU meanwhile. NCCL's kernels do not, and other processes only stretch the launch."""
    duration, found = kernels.end - kernels.start, np.zeros(len(kernels), np.int64)
    small = np.flatnonzero((2 * kernels.blocks <= device.multiprocessors) & (duration >= _SHORTEST_NS))
    for number, rows in groups(kernels.device[small]):
        work, rows = trace.work, small[rows]
        others = work.computes & (work.device == number) & ~trace.is_work_communication
        shared = overlaps(work.start[others], work.end[others])
        if number in trace.foreign_work:
            shared = (
                np.append(shared[0], trace.foreign_work[number][0]),
                np.append(shared[1], trace.foreign_work[number][1]),
            )
        alone_ns = duration[rows] - time_within(kernels.start[rows], kernels.end[rows], *shared)
        found[rows] = alone_ns * (1 - kernels.blocks[rows] / device.multiprocessors)
    return found


def _activities(trace: Trace, group_of_work: Integers, size: int) -> list[Activity]:
    """A sample covers the whole GPU, and the period before it. It counts if one kernel had all of that alone."""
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


def add_up(trace: Trace) -> None:
    work, device = trace.work, trace.device
    if not (device and trace.configs and len(work)):
        return
    is_counted = trace.is_work_counted
    rows = np.flatnonzero(is_counted & (work.config != NONE) & ~trace.is_work_communication)
    if not len(rows):
        return
    kernels = Work(work.start[rows], work.end[rows], work.device[rows], blocks=work.blocks[rows])
    names, configs, sort = distinct_pairs(work.name[rows], work.config[rows])
    paths, sorts, group = distinct_pairs(trace.path_of(work.scope[rows]), sort)
    own_configs = [trace.configs[code] for code in configs.tolist()]
    warps, most = (
        np.array(values)[sort]
        for values in zip(*((c.warps, occupancy(device, c).share) for c in own_configs), strict=True)
    )
    duration, size = kernels.end - kernels.start, len(paths)
    fill = np.minimum(kernels.blocks * warps / (device.multiprocessors * device.warps), most)
    first, group_of_work = np.empty(size, np.int64), np.full(len(work) * bool(trace.gpu_samples), NONE)
    first[group[::-1]] = rows[::-1]
    if trace.gpu_samples:
        group_of_work[rows] = group
    columns = (
        np.bincount(group),
        *(sums(group, values, size) for values in (duration, kernels.blocks)),
        np.bincount(group, duration * fill),
        sums(group, _unfilled_ns(trace, device, kernels), size),
    )
    numbers, before = _numbers(trace, first)
    figures = zip(
        *(column.tolist() for column in columns),
        _activities(trace, group_of_work, size),
        numbers.tolist(),
        strict=True,
    )
    named = (trace.work_names[code] for code in names.tolist())
    known = [
        Kernel(name.key.name, name.mangled, device, config) for name, config in zip(named, own_configs, strict=True)
    ]
    for path, own, usage in zip(paths.tolist(), sorts.tolist(), figures, strict=True):
        totals = trace.paths[path].totals
        totals.kernels = totals.kernels or {}
        totals.kernels[known[own]] = Usage._make((*usage, before))
