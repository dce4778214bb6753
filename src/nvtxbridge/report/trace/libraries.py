"""Leaves out those of other people's NVTX ranges that would only get in the way."""

import collections
import re

import numpy as np

from nvtxbridge.report.trace import order
from nvtxbridge.report.trace.arrays import Flags, present
from nvtxbridge.report.trace.intervals import inside_any
from nvtxbridge.report.trace.tables import Ranges, Style, Trace

MOST_NAMES = 300
"""A domain with more names than this would flood the table."""
_GROUPING_KINDS = ("region", "section")


def _inside(trace: Trace, inner: Flags, outer: Flags) -> Flags:
    """Those of the inner ranges that lie inside an outer one of their thread."""
    found, times = np.zeros(len(trace.ranges), bool), Ranges(trace.ranges.start, trace.ranges.end)
    for rows in trace.stacks.values():
        some, around = (times[rows][chosen[rows]] for chosen in (inner, outer))
        found[rows][inner[rows]] = inside_any(some.start, some.end, around.start, around.end)
    return found


def _floods(trace: Trace, domain: str, styles: list[Style]) -> bool:
    """The program's own ranges may be numbered, which folding deals with. A library's are left out even so."""
    labels = {style.label or style.key.name.encode(errors="replace") for style in styles}
    has_bridge = trace.process.from_bridge
    if len(labels) <= MOST_NAMES or not (domain or has_bridge):
        return False
    if len({re.sub(rb"\d+", b"#", label) for label in labels}) > MOST_NAMES:
        return True
    if not (domain and has_bridge):
        return False
    ours = trace.ranges_where(lambda style: style.domain is None)
    return not _inside(trace, ours, trace.ranges_where(lambda style: style.domain == domain)).any()


def _title(domain: str) -> str:
    return f"the domain {domain}" if domain else "NVTX's default domain"


def hide_ranges(trace: Trace) -> None:
    by_domain = collections.defaultdict(list)
    for style in trace.styles.values():
        if style.domain is not None:
            by_domain[style.domain].append(style)
    if not by_domain:
        return
    floods = [domain for domain in sorted(by_domain) if _floods(trace, domain, by_domain[domain])]
    trace.process.notes += (
        f"the ranges of {_title(domain)} are left out, since they have more than {MOST_NAMES} names. "
        "Their GPU work counts under the ranges around them."
        for domain in floods
    )
    shown = " and ".join(_title(domain) for domain in sorted(by_domain) if domain not in floods)
    if shown and not trace.process.from_bridge:
        trace.process.notes.append(f"it has no range of the bridge, so those of {shown} are shown.")

    # A library's ranges inside one of the bridge's kernels or copies would only split what that range names.
    operations = trace.ranges_where(lambda style: style.domain is None and style.key.kind not in _GROUPING_KINDS)
    hidden = _inside(trace, trace.ranges_where(lambda style: style.domain), operations)
    hidden |= trace.ranges_where(lambda style: style.domain in floods)
    if hidden.any():
        trace.ranges = trace.ranges[~hidden]
        trace.styles = {code: trace.styles[code] for code in present(trace.ranges.style)}
        order.by_thread(trace)
