"""The passes over a Trace, in their order. Each is a function that takes the Trace and changes it."""

from collections.abc import Callable, Sequence

from nvtxbridge.report.model import progress
from nvtxbridge.report.model.process import Since
from nvtxbridge.report.model.steps import Choice
from nvtxbridge.report.trace import (
    backward_thread,
    fusions,
    gpu_totals,
    graphs,
    host_totals,
    jitted_calls,
    kernel_usage,
    kokkos_connector,
    launches,
    libraries,
    names,
    nesting,
    open_ranges,
    operations,
    order,
    owners,
    reallocations,
    shapes,
    stack_samples,
    steps,
    unnamed_work,
    wall_time,
    window,
    work_totals,
)
from nvtxbridge.report.trace.tables import Trace

_LINKING = (
    stack_samples.set_aside,
    operations.set_aside,
    launches.find,
    open_ranges.close,
    order.by_thread,
    libraries.hide_ranges,
    backward_thread.join_to_its_caller,
    nesting.find_parents,
    operations.find_ranges,
    shapes.split,
    owners.find,
    kokkos_connector.recognise_kernels,
    jitted_calls.adopt_launches,
    jitted_calls.set_tuning_apart,
    graphs.follow_to_captures,
    operations.find_their_work,
    fusions.give_scopes,
)
_ADDING_UP = (
    host_totals.add_up,
    host_totals.add_waits,
    host_totals.add_communication,
    unnamed_work.give_own_names,
    gpu_totals.add_up,
    work_totals.add_up,
    kernel_usage.add_up,
    reallocations.count_views,
    wall_time.measure,
    names.describe,
)
_SHARES = len(_LINKING) + 3 * len(_ADDING_UP)  # the steps are added up again, and their division takes as long


def _run(passes: Sequence[Callable[[Trace], None]], trace: Trace) -> None:
    for each in passes:
        each(trace)
        trace.store()
        progress.analysed((len(trace.ranges) + len(trace.calls) + len(trace.work)) / _SHARES)


def link(trace: Trace, since: Since | None) -> None:
    """Ties the events to each other, and chooses those that count. A timeline needs no more."""
    _run(_LINKING, trace)
    if since:
        window.begin_at(trace, since)


def _add_up(trace: Trace) -> None:
    _run(_ADDING_UP, trace)
    trace.process.paths = list(trace.paths)


def summarize(trace: Trace, choice: Choice) -> None:
    """Gives `trace.process` its figures and its steps, after which the events are no longer needed."""
    _add_up(trace)
    steps.find(trace, choice, _add_up)
