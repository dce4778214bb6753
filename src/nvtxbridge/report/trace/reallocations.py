"""Finds memory that was allocated anew after a free. That needs no ledger of memory."""

import numpy as np

from nvtxbridge.report.model.steps import Cost, Costs, Place, add_to
from nvtxbridge.report.trace import nesting
from nvtxbridge.report.trace.arrays import (
    NONE,
    Flags,
    Integers,
    extent,
    first_from,
    first_known,
    groups,
    look_up,
    rows_where,
    taken,
)
from nvtxbridge.report.trace.intervals import time_within
from nvtxbridge.report.trace.parts import Places
from nvtxbridge.report.trace.sorting import order_of
from nvtxbridge.report.trace.tables import Calls, Role, Style, Trace, Work


def _is_initialization(style: Style) -> bool:
    return style.key.view_label is not None and "::initialization" in style.key.name


def _is_host_free(style: Style) -> bool:
    return style.key.name.endswith("HostSpace::impl_deallocate before free")  # a fence


def count_views(trace: Trace) -> None:
    """Set-up may make many Views with one label on one line, but it frees nothing between them."""
    if not any(map(_is_initialization, trace.styles.values())):
        return
    ranges, calls = trace.ranges, trace.calls
    made = ranges[trace.ranges_where(_is_initialization) & trace.counts(ranges.start)]
    on_gpu = np.isin(made.path, trace.path_of(trace.work.owner))
    host_frees = np.sort(ranges.start[trace.ranges_where(_is_host_free)])
    device_frees = np.sort(calls.start[calls.role == Role.FREE])
    for path, rows in groups(made.path):
        frees = device_frees if on_gpu[rows[0]] else host_frees
        frees_before = np.searchsorted(frees, made.start[rows])
        trace.paths[path].totals.reallocations = int(np.count_nonzero(np.diff(frees_before)))


def _next_launches(work: Work, calls: Calls, chosen: Flags | bool = True) -> Integers:
    """The chosen work that each call's thread launched next."""
    found = np.full(len(calls), NONE)
    for thread, rows in groups(calls.thread):
        launches = rows_where((work.thread == thread) & chosen)
        launches = taken(launches, order_of(taken(work.launched, launches)))
        found[rows] = look_up(launches, first_from(taken(work.launched, launches), calls.start[rows]))
    return found


def on_gpu(trace: Trace, places: Places) -> Costs:
    """Set-up only allocates and tear-down only frees. A loop does one after the other, again and again."""
    work, calls = trace.work, trace.calls
    calls = calls[((calls.role == Role.ALLOCATE) | (calls.role == Role.FREE)) & trace.counts(calls.start)]
    calls = calls[calls.start >= extent(work.launched)[0]]
    calls = calls[np.argsort(calls.start, kind="stable")]
    again = np.flatnonzero((calls.role[:-1] == Role.FREE) & (calls.role[1:] == Role.ALLOCATE)) + 1
    if len(again) < 2:
        return {}
    # A free waits for the GPU, and that part of it is not lost.
    lost = calls.end - calls.start - time_within(calls.start, calls.end, work.start, work.end)
    # The longest tenth is cut down, since a few of the stretches may hold the set-up of a new phase.
    stretches = np.diff(np.append(0, np.cumsum(lost))[again])
    typical = int(np.minimum(stretches, np.percentile(stretches, 90, method="lower")).mean())
    calls = calls[again]
    around = nesting.innermost(trace, calls.thread, calls.start)
    next_range = look_up(work.owner, _next_launches(work, calls))
    users = trace.path_of(
        first_known(around, next_range, look_up(work.scope, _next_launches(work, calls, work.computes)))
    )
    costs = (
        (Place("allocation", places.chain(path)), Cost(typical * len(rows), len(rows))) for path, rows in groups(users)
    )
    return add_to({}, costs)
