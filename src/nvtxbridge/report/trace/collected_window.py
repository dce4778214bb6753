"""Cuts a profile down to the window that the bridge opened in it. nsys starts before that and stops after it."""

import numpy as np

from nvtxbridge._messages import decode
from nvtxbridge.report.model.windows import Window, from_title
from nvtxbridge.report.trace.arrays import LATEST
from nvtxbridge.report.trace.tables import Role, Style, Trace


def _title(style: Style) -> Window | None:
    return None if style.domain is None else from_title(decode(style.label) if style.label else style.key.name)


def _first_unfinished_launch(trace: Trace) -> int:
    """A window that closes at a time does not wait for the GPU, so nsys lacks the work of its last launches."""
    calls = trace.calls[np.isin(trace.calls.role, (Role.LAUNCH, Role.LAUNCH_GRAPH))]
    finished = calls.start[np.isin(calls.correlation, trace.work.correlation)]
    return int(calls.start[calls.start > finished.max()].min(initial=LATEST)) if len(finished) else LATEST


def cut(trace: Trace, counted: Window | None) -> None:
    """`counted` is what the file beside the profile tells."""
    source = trace.process.source
    titles = {code: title for code, style in trace.styles.items() if (title := _title(style))}
    if titles:
        is_title = trace.ranges_where(_title)
        own, trace.ranges = trace.ranges[is_title], trace.ranges[~is_title]
        trace.styles = {code: style for code, style in trace.styles.items() if code not in titles}
        window, start, end = titles[int(own.style[-1])], int(own.start[-1]), int(own.end[-1])
        if counted and counted.first == window.first:
            window = window._replace(
                job_steps=counted.job_steps, near=counted.near, backlog_ns=counted.backlog_ns, history=counted.history
            )
        source.window = window
        source.marker = source.marker and window.marker  # a capture may have changed it
        trace.cutoff, trace.until = start, end if end >= start else LATEST
        if not window.first:
            trace.until = min(trace.until, _first_unfinished_launch(trace))
    elif source.format == "recording":
        source.window = counted
    trace.began_late |= bool(source.window and source.window.first != 1)
