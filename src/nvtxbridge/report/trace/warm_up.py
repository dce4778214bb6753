"""What comes before the work that counts: a loop's first steps or, without a loop, imports."""

from typing import NamedTuple

import numpy as np

from nvtxbridge.report.model.steps import SLOW
from nvtxbridge.report.trace.arrays import LATEST, NONE, Integers, last_before, present
from nvtxbridge.report.trace.boundaries import Boundaries
from nvtxbridge.report.trace.tables import Role, Trace

_LEAST_IMPORT_NS = 50_000_000


class WarmUp(NamedTuple):
    steps: int
    causes: tuple[str, ...]


def _steps_at(boundaries: Boundaries, moments: Integers) -> set[int]:
    """Counting from 0."""
    steps = last_before(boundaries.host, moments)
    return set(present(steps[(steps != NONE) & (steps < len(boundaries.host) - 1)]))


def _first_calls(trace: Trace, series: Integers) -> Integers:
    origin_ns, firsts = trace.process.source.origin_ns, np.full(len(series), LATEST)
    for path, own in zip(trace.paths, series.tolist(), strict=True):
        if path.totals.first:
            firsts[own] = min(firsts[own], path.totals.first[0] - origin_ns)
    of_kernels = np.full(max(trace.work_names, default=0) + 1, LATEST)
    np.minimum.at(of_kernels, trace.work.name, trace.work.launched)
    return np.append(firsts, of_kernels)


def of_loop(trace: Trace, boundaries: Boundaries, series: Integers) -> WarmUp:
    """It takes at most half of the steps. Whatever goes on in the second half is a part of the loop."""
    lengths, found = np.diff(boundaries.done), 0
    half, causes = len(lengths) // 2, []
    if not half:
        return WarmUp(0, ())
    compiling = trace.ranges.start[trace.ranges_where(lambda style: style.key.kind == "compile")]
    capturing = trace.calls.start[trace.calls.role == Role.INSTANTIATE_GRAPH]
    for cause, moments in (("compilation", compiling), ("graph capture", capturing)):
        steps = _steps_at(boundaries, moments)
        if (early := [step for step in steps if step < half]) and len(steps) - len(early) < 2:
            found = max(found, max(early) + 1)
            causes.append(cause)
    firsts = _steps_at(boundaries, _first_calls(trace, series))
    if len(firsts) > max(half, 2):  # labels that keep changing
        firsts = {0}
    if trace.began_late or trace.has_window:  # the program has made these calls before
        firsts = set()
    slow_ns = SLOW * np.percentile(lengths[half:], 90, method="lower") if boundaries.is_even else LATEST
    while found < half and (found in firsts or lengths[found] > slow_ns):
        causes.append("first calls" if found in firsts else "slow first steps")
        found += 1
    return WarmUp(found, tuple(dict.fromkeys(causes)))


def first_real_work(trace: Trace) -> int | None:
    """None unless a long time passed before it, with no more than a few brief operators of a Python framework."""
    ranges, source = trace.ranges, trace.process.source
    rows = np.flatnonzero(ranges.parent == NONE)
    outermost = ranges[rows[np.argsort(ranges.start[rows], kind="stable")]]
    if not len(outermost):
        return None
    marked = np.cumsum(outermost.end - outermost.start)
    is_real = marked > 0.01 * marked[-1]
    is_real |= np.isin(outermost.style, [code for code, style in trace.styles.items() if style.key.kind != "kernel"])
    first_launch = int(trace.work.launched.min(initial=LATEST))
    is_real |= outermost.end > first_launch
    moment = min(int(outermost.start[is_real].min(initial=LATEST)), first_launch)
    is_long = max(_LEAST_IMPORT_NS, source.wall_ns / 10) <= moment - int(outermost.start[0]) <= source.wall_ns
    return moment if is_long else None
