"""Which steps take far longer than the others, and what only they contain."""

import collections
from collections.abc import Iterator

import numpy as np

from nvtxbridge.report.model.process import ROOT
from nvtxbridge.report.model.steps import BEYOND_CHANCE_NS, SLOW, Costs, Place, SlowSteps, grouped
from nvtxbridge.report.trace.arrays import NONE, Flags, Integers, last_before, sums
from nvtxbridge.report.trace.parts import Places
from nvtxbridge.report.trace.tables import Trace

_MOST_LISTED = 4
_RARE = 0.2


def among(lengths: Integers) -> Flags:
    """Without those that are only a little slow beside the ones that cost the most."""
    median = np.percentile(lengths, 50, method="lower")
    extra = np.sort(lengths[lengths > SLOW * median] - median)
    typical = extra[np.searchsorted(np.cumsum(extra), extra.sum() / 2)] if len(extra) else 0
    is_slow: Flags = lengths - median > max((SLOW - 1) * median, typical / 10)
    return is_slow


def _rare_ranges(trace: Trace, host: Integers, is_slow: Flags, series: Integers) -> Iterator[tuple[int, int]]:
    """The outermost paths that other steps hardly have, each with its time on the host or else on the GPU."""
    ranges, work = trace.ranges, trace.work[trace.is_work_counted & (trace.work.owner != NONE)]
    rows = np.flatnonzero(trace.counts(ranges.start) & (ranges.end <= host[-1]))
    path, step = series[ranges.path[rows]], last_before(host, ranges.start[rows])
    in_slow, size = is_slow[step] & (ranges.end[rows] <= host[step + 1]), len(series)
    slow, usual = (
        np.bincount(path[chosen], minlength=size) / count
        for chosen, count in ((in_slow, is_slow.sum()), (~is_slow[step], (~is_slow).sum()))
    )
    host_ns = sums(path, (ranges.end - ranges.start)[rows] * in_slow, size)
    gpu_ns = sums(
        series[trace.path_of(work.owner)], (work.end - work.start) * is_slow[last_before(host, work.launched)], size
    )
    outermost = {ROOT: ROOT}
    times, waits = collections.Counter[int](), collections.Counter[int]()
    for index in np.flatnonzero(series == np.arange(size)).tolist():
        parent = trace.paths[index].parent
        around = outermost[ROOT if parent == ROOT else int(series[parent])]
        outermost[index] = around if around != ROOT else index if usual[index] < _RARE * slow[index] else ROOT
        times[outermost[index]] += int(gpu_ns[index])
        waits[outermost[index]] += trace.paths[index].totals.waiting_ns or 0
    yield from ((index, max(ns, int(host_ns[index]) - waits[index])) for index, ns in times.items() if index != ROOT)


def describe(
    trace: Trace, host: Integers, lengths: Integers, first: int, series: Integers, parts: Costs, places: Places
) -> SlowSteps | None:
    """`host` has the boundaries of the counted steps, and `first` the number of the first."""
    is_slow = among(lengths)
    if not is_slow.any():
        return None
    contents = {Place("other", places.chain(path)): ns for path, ns in _rare_ranges(trace, host, is_slow, series)}
    rare = {place.chain for place in contents}
    unmarked = {
        place: cost
        for place, cost in parts.items()
        if place.part == "host" and not any(place.chain[: depth + 1] in rare for depth in range(len(place.chain)))
    }
    for place, cost in grouped(unmarked):
        if cost.slow_ns >= (1 - _RARE) * cost.ns and (cost.times >= 2 or cost.ns >= BEYOND_CHANCE_NS):
            contents[place] = cost.slow_ns
    numbers = np.flatnonzero(is_slow) + first
    apart = np.diff(numbers)
    every = int(np.percentile(apart, 50, method="lower")) if len(apart) >= 2 else None
    return SlowSteps(
        len(numbers),
        numbers[:_MOST_LISTED].tolist(),
        every if every and np.mean(apart == every) >= 0.6 else None,
        int(lengths[is_slow].mean()),
        int((lengths[is_slow] - lengths[~is_slow].mean()).sum()),
        sorted(contents.items(), key=lambda entry: -entry[1])[:_MOST_LISTED],
        trace.process.source.rank,
    )
