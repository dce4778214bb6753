"""Takes the looks at the host's stack out of the ranges."""

import numpy as np

from nvtxbridge.report.model.keys import SAMPLE
from nvtxbridge.report.trace import order
from nvtxbridge.report.trace.tables import Trace


def set_aside(trace: Trace) -> None:
    trace.sampled = {code: style.frame for code, style in trace.styles.items() if style.key.kind == SAMPLE}
    if trace.sampled:
        is_sample = trace.ranges_where(lambda style: style.key.kind == SAMPLE)
        trace.stack_samples, trace.ranges = trace.ranges[is_sample], trace.ranges[~is_sample]
        trace.styles = {code: style for code, style in trace.styles.items() if code not in trace.sampled}
        order.by_start(trace.stack_samples)


def keep_those_of_the_loop(trace: Trace, thread: int, low: int, high: int) -> None:
    """A sample has the main thread's line, which says nothing of a loop that this thread has no part in. The garbage
    collector has no line, and holds up all threads."""
    main = trace.process.source.pid
    if not len(trace.stack_samples) or thread == main or main not in trace.stacks:
        return
    before, until = np.searchsorted(trace.ranges.start[trace.stacks[main]], [low + 1, high])
    if before == until:
        without_line = [code for code, frame in trace.sampled.items() if not frame.site]
        trace.stack_samples = trace.stack_samples[np.isin(trace.stack_samples.style, without_line)]
