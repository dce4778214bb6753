"""Leaves out what began before the Nth range of some name."""

import collections
from collections.abc import Iterator

import numpy as np

from nvtxbridge.report.model.process import Since, names_meant
from nvtxbridge.report.trace.arrays import LATEST, Integers, taken
from nvtxbridge.report.trace.sorting import order_of
from nvtxbridge.report.trace.tables import KERNEL, Samples, Trace


def _starts(trace: Trace, since: Since) -> Integers:
    """Of the ranges with that name or, if there are none, of the launches of kernels with that symbol."""
    names = names_meant(since.name, {style.key.name for style in trace.styles.values()})
    if names:
        times, chosen = trace.ranges.start, trace.ranges_where(lambda style: style.key.name in names)
    else:
        times = trace.work.launched
        chosen = trace.work_where(lambda name: name.sort == KERNEL and name.key.name == since.name)
    starts: Integers = taken(times, chosen)
    return starts


def _samples_from(cutoff: int, counters: list[Samples]) -> Iterator[Samples]:
    """A counter's last sample before the cutoff still holds, and moves to the cutoff."""
    earlier = collections.defaultdict(list)
    for name, time, value in counters:
        kept = time >= cutoff
        yield Samples(name, time[kept], value[kept])
        if not kept.all():
            last = np.flatnonzero(time == time[~kept].max())[-1]
            earlier[name].append((time[last], value[last]))
    for name, samples in earlier.items():
        yield Samples(name, np.array([cutoff]), np.array([max(samples)[1]]))


def begin_at(trace: Trace, since: Since) -> None:
    starts = _starts(trace, since)
    trace.process.source.since_found = len(starts)
    if len(starts) >= since.number:
        trace.cutoff = int(starts[order_of(starts)[since.number - 1]])
        trace.samples = list(_samples_from(trace.cutoff, trace.samples))
    else:
        trace.cutoff, trace.samples = LATEST, []
    trace.device_passes = []  # a pass knows its launch only by its number
