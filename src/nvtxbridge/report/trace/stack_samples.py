"""Takes the looks at the host's stack out of the ranges."""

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
