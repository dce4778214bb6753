"""Gives each piece of GPU work to the innermost range around the call that launched it."""

import numpy as np

from nvtxbridge.report.trace import nesting
from nvtxbridge.report.trace.arrays import NONE
from nvtxbridge.report.trace.intervals import open_at
from nvtxbridge.report.trace.storage import by_block
from nvtxbridge.report.trace.tables import Trace


def _give_to_compilations(trace: Trace) -> None:
    """A compiler may time kernels on threads of its own, which have no ranges, while its caller waits."""
    work, ranges = trace.work, trace.ranges
    rows = np.flatnonzero(by_block(lambda own: ~np.isin(own, [NONE, *trace.stacks]), work.thread))
    if not len(rows):
        return
    compilations = nesting.outermost_of(trace, ["compile"])
    compilations = compilations[np.argsort(ranges.start[compilations])]
    start, end = ranges.start[compilations], ranges.end[compilations]
    count, only = open_at(work.launched[rows], start, end)
    work.owner[rows[count == 1]] = compilations[only]


def find(trace: Trace) -> None:
    trace.work.owner = nesting.innermost(trace, trace.work.thread, trace.work.launched)
    _give_to_compilations(trace)
