"""The passes over a Trace, in their order. Each is a function that takes the Trace and changes it."""

from nvtxbridge.report.model.process import Since
from nvtxbridge.report.trace import (
    backward_thread,
    gpu_totals,
    graphs,
    host_totals,
    idle,
    kokkos_connector,
    launches,
    libraries,
    names,
    nesting,
    open_ranges,
    order,
    owners,
    reallocations,
    unnamed_work,
    wall_time,
    window,
)
from nvtxbridge.report.trace.tables import Trace

_LINKING = (
    launches.find,
    open_ranges.close,
    order.by_thread,
    libraries.hide_ranges,
    backward_thread.join_to_its_caller,
    nesting.find_parents,
    owners.find,
    kokkos_connector.recognise_kernels,
    graphs.follow_to_captures,
)
_ADDING_UP = (
    host_totals.add_up,
    unnamed_work.give_own_names,
    gpu_totals.add_up,
    idle.find_causes,
    reallocations.count,
    wall_time.measure,
    names.describe,
)


def link(trace: Trace, since: Since | None) -> None:
    """Ties the events to each other, and chooses those that count. A timeline needs no more."""
    for each in _LINKING:
        each(trace)
    if since:
        window.begin_at(trace, since)


def add_up(trace: Trace) -> None:
    """Gives `trace.process` its figures, after which the events are no longer needed."""
    for each in _ADDING_UP:
        each(trace)
    trace.process.paths = list(trace.paths)
