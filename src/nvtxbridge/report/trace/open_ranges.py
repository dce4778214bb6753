"""Ends the ranges that were open when the collection ended."""

import numpy as np

from nvtxbridge.report.trace.arrays import extent
from nvtxbridge.report.trace.storage import by_block
from nvtxbridge.report.trace.tables import Trace


def close(trace: Trace) -> None:
    ranges = trace.ranges
    if (is_open := by_block(np.less, ranges.end, ranges.start)).any():
        last_event = max(extent(times)[1] for times in (ranges.start, ranges.end, trace.work.launched))
        ranges.end[is_open] = last_event + 1
        trace.process.notes.append("ranges that were open when the capture ended count up to the last event.")
