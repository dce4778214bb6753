"""Counts the Kokkos Views that were made anew after a free. That needs no ledger of memory."""

import numpy as np

from nvtxbridge.report.trace.arrays import groups
from nvtxbridge.report.trace.tables import Role, Style, Trace


def _is_initialization(style: Style) -> bool:
    return style.key.view_label is not None and "::initialization" in style.key.name


def _is_host_free(style: Style) -> bool:
    return style.key.name.endswith("HostSpace::impl_deallocate before free")  # a fence


def count(trace: Trace) -> None:
    """Set-up may make many Views with one label on one line, but it frees nothing between them."""
    if not any(map(_is_initialization, trace.styles.values())):
        return
    ranges, calls = trace.ranges, trace.calls
    made = ranges[trace.ranges_where(_is_initialization) & (ranges.start >= trace.cutoff)]
    on_gpu = np.isin(made.path, trace.path_of(trace.work.owner))
    host_frees = np.sort(ranges.start[trace.ranges_where(_is_host_free)])
    device_frees = np.sort(calls.start[calls.role == Role.FREE])
    for path, rows in groups(made.path):
        frees = device_frees if on_gpu[rows[0]] else host_frees
        frees_before = np.searchsorted(frees, made.start[rows])
        trace.paths[path].totals.reallocations = int(np.count_nonzero(np.diff(frees_before)))
