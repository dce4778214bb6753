"""Ends the ranges that were open when the collection ended."""

from nvtxbridge.report.trace.arrays import EARLIEST
from nvtxbridge.report.trace.tables import Trace


def close(trace: Trace) -> None:
    ranges = trace.ranges
    if (is_open := ranges.end < ranges.start).any():
        last_event = max(ranges.start.max(), ranges.end.max(), trace.work.launched.max(initial=EARLIEST))
        ranges.end[is_open] = last_event + 1
        trace.process.notes.append("ranges that were open when the capture ended count up to the last event.")
