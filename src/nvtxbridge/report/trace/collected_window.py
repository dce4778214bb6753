"""Cuts a profile down to the window that the bridge opened in it. nsys starts before that and stops after it."""

import re

import numpy as np

from nvtxbridge._messages import decode
from nvtxbridge.report.model.windows import Window
from nvtxbridge.report.trace.arrays import LATEST
from nvtxbridge.report.trace.tables import Role, Style, Trace

_TITLE = re.compile(r"nvtxbridge window: step=(\d+) calls=(\d+) open=(\d+) marker=(.*)", re.DOTALL)


def _title(style: Style) -> re.Match[str] | None:
    return None if style.domain is None else _TITLE.fullmatch(decode(style.label) if style.label else style.key.name)


def _first_unfinished_launch(trace: Trace) -> int:
    """A window that closes at a time does not wait for the GPU, so nsys lacks the work of its last launches."""
    calls = trace.calls[np.isin(trace.calls.role, (Role.LAUNCH, Role.LAUNCH_GRAPH))]
    is_known = np.isin(calls.correlation, trace.work.correlation)
    later = calls.start[calls.start > calls.start[is_known].max(initial=LATEST * (not is_known.any()))]
    return int(later.min(initial=LATEST))


def cut(trace: Trace, counted: Window | None) -> None:
    """`counted` is what the file beside the profile tells."""
    source = trace.process.source
    titles = {code: title for code, style in trace.styles.items() if (title := _title(style))}
    if titles:
        is_title = np.isin(trace.ranges.style, list(titles))
        own, trace.ranges = trace.ranges[is_title], trace.ranges[~is_title]
        trace.styles = {code: style for code, style in trace.styles.items() if code not in titles}
        title, start, end = titles[int(own.style[-1])], int(own.start[-1]), int(own.end[-1])
        first = int(title[1]) or None
        window = (
            counted
            if counted and counted.first == first
            else Window(first, title[4] or None, int(title[2]), int(title[3]))
        )
        source.window, source.marker, trace.cutoff = (
            window._replace(length_ns=None),
            window.marker if source.marker else None,
            start,
        )
        trace.until = min(end if end >= start else LATEST, LATEST if first else _first_unfinished_launch(trace))
    elif source.format == "recording":
        source.window = counted
    trace.began_late |= bool(source.window and source.window.first != 1)
