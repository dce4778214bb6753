"""Which steps take far longer than the others, and what only they contain."""

import collections
from collections.abc import Iterator

import numpy as np

from nvtxbridge.report.model.process import ROOT
from nvtxbridge.report.model.steps import BEYOND_CHANCE_NS, SLOW, Costs, Place, SlowSteps, alike, grouped
from nvtxbridge.report.trace.arrays import NONE, Flags, Integers, last_before, sums
from nvtxbridge.report.trace.parts import Division, Places
from nvtxbridge.report.trace.tables import Trace

_MOST_LISTED = 4
_RARE = 0.2
_LEAST_EXTRA = 0.05


def among(lengths: Integers) -> Flags:
    """Without those that are only a little slow beside the ones that cost the most."""
    median = np.percentile(lengths, 50, method="lower")
    extra = np.sort(lengths[lengths > SLOW * median] - median)
    typical = extra[np.searchsorted(np.cumsum(extra), extra.sum() / 2)] if len(extra) else 0
    is_slow: Flags = lengths - median > max((SLOW - 1) * median, typical / 10)
    return is_slow


def _rare_ranges(trace: Trace, host: Integers, is_slow: Flags, series: Integers) -> Iterator[tuple[int, int]]:
    """The outermost paths that other steps hardly have, each with its time on the host or else on the GPU."""
    size = len(series)
    host_ns, gpu_ns, slow = np.zeros((3, size), np.int64)
    for work in trace.work.in_blocks():
        in_slow_step = is_slow[np.clip(last_before(host, work.launched), 0, len(is_slow) - 1)]
        rows = np.flatnonzero(in_slow_step & trace.counts(work.launched) & (work.owner != NONE))
        gpu_ns += sums(series[trace.path_of(work.owner[rows])], work.end[rows] - work.start[rows], size)
    for ranges in trace.ranges.in_blocks():
        step = np.clip(last_before(host, ranges.start), 0, len(is_slow) - 1)
        ranges = ranges[is_slow[step] & trace.counts(ranges.start) & (ranges.end <= host[step + 1])]
        slow += np.bincount(series[ranges.path], minlength=size)
        host_ns += sums(series[ranges.path], ranges.end - ranges.start, size)
    calls = sums(series, np.array([path.totals.count for path in trace.paths[:size]]), size)
    is_rare = (calls - slow) / np.count_nonzero(~is_slow) < _RARE * slow / np.count_nonzero(is_slow)
    outermost = {ROOT: ROOT}
    times, waits = collections.Counter[int](), collections.Counter[int]()
    for index in np.flatnonzero(series == np.arange(size)).tolist():
        parent = trace.paths[index].parent
        around = outermost[ROOT if parent == ROOT else int(series[parent])]
        outermost[index] = around if around != ROOT else index if is_rare[index] else ROOT
        times[outermost[index]] += int(gpu_ns[index])
        waits[outermost[index]] += trace.paths[index].totals.waiting_ns or 0
    yield from ((index, max(ns, int(host_ns[index]) - waits[index])) for index, ns in times.items() if index != ROOT)


def with_ranges(trace: Trace, host: Integers, causes: list[Place], series: Integers, places: Places) -> Flags:
    """The steps that have a range of the causes."""
    chains = {cause.chain for cause in causes if cause.part != "host"}
    is_cause = np.isin(series, [path for path in np.unique(series).tolist() if places.chain(path) in chains])
    begun = np.zeros(len(host) - 1, np.int64)
    for ranges in trace.ranges.in_blocks():
        ranges = ranges[is_cause[ranges.path]]
        begun += np.searchsorted(np.sort(ranges.start), host[1:])
        begun -= np.searchsorted(np.sort(ranges.end), host[:-1], side="right")
    return begun > 0


def with_host_code(division: Division, lengths: Integers, causes: list[Place]) -> Flags:
    """The steps that lose time in the host code of the causes. Samples may miss it, so its whole gap counts."""
    on_host = [cause for cause in causes if cause.part == "host"]
    names, gaps = set(map(alike, on_host)), {cause._replace(sample=None) for cause in on_host}

    def is_cause(place: Place) -> bool:
        return place.part == "host" and (alike(place) in names or place._replace(sample=None) in gaps)

    found: Flags = division.time_in(is_cause) > _RARE * (lengths - np.median(lengths))
    return found


def describe(
    trace: Trace,
    host: Integers,
    lengths: Integers,
    is_slow: Flags,
    first: int,
    series: Integers,
    parts: Costs,
    places: Places,
) -> SlowSteps | None:
    """`host` has the boundaries of the counted steps, and `first` the number of the first."""
    extra_ns = int((lengths[is_slow] - lengths[~is_slow].mean()).sum())
    if extra_ns < _LEAST_EXTRA * lengths.sum():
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
        every if every and every > 1 and np.mean(apart == every) >= 0.6 else None,
        int(lengths[is_slow].mean()),
        extra_ns,
        sorted(contents.items(), key=lambda entry: -entry[1])[:_MOST_LISTED],
        trace.process.source.rank,
    )
