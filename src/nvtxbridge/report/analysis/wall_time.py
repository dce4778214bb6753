"""Where the wall time went."""

import collections

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.model.diagnosis import Breakdown, StartUp
from nvtxbridge.report.model.keys import Key
from nvtxbridge.report.model.measures import Totals, merged
from nvtxbridge.report.model.process import ROOT, Gap
from nvtxbridge.report.model.report import Report

_ACTIVITIES = {**dict.fromkeys(KERNEL_KINDS, "kernels"), "copy": "copies", "fence": "fences", "compile": "compilation"}
_LEAST_STEPS = 5


def breakdown(report: Report) -> Breakdown:
    """Time belongs to the innermost activity, but everything inside a compilation belongs to that."""
    times = dict.fromkeys(["launches", *_ACTIVITIES.values()], 0)
    activity: dict[int, str | None] = {ROOT: None}
    for index, path in enumerate(report.paths):
        outer = activity[path.parent]
        own = _ACTIVITIES.get(path.key.kind, outer)
        if own == "kernels" and (report.has_gpu_times or path.key in report.launches):
            own = "launches"
        activity[index] = own = outer if outer == "compilation" else own
        if own:
            times[own] += path.totals.self_ns or 0
    unmarked = [source.elapsed.unmarked_ns for source in report.sources if source.elapsed]
    if None in unmarked:
        return Breakdown(times)
    outside = sum(filter(None, unmarked))
    return Breakdown(times, outside, max(report.whole_ns - outside - sum(times.values()), 0))


def largest_gaps(report: Report) -> list[Gap]:
    sums: dict[tuple[Key, Key], tuple[int, int]] = {}
    for gap in report.gaps:
        sides = (gap.after, gap.before)
        times, total = sums.get(sides, (0, 0))
        sums[sides] = (times + gap.times, total + gap.total_ns)
    return sorted((Gap(*sides, *figures) for sides, figures in sums.items()), key=lambda gap: -gap.total_ns)


def start_up(report: Report) -> StartUp | None:
    """None unless it takes at least half of the wall time, and the loop takes a fair part of the rest."""
    outermost = collections.defaultdict(list)
    for path in report.paths:
        if path.parent == ROOT:
            outermost[path.key].append(path.totals)
    sums = {key: Totals(**merged(parts)) if parts[1:] else parts[0] for key, parts in outermost.items()}
    began = [(key, totals, totals.first) for key, totals in sums.items()]
    roots = [(key, totals, first) for key, totals, first in began if first and key.kind in ("region", *KERNEL_KINDS)]
    wall, timed = report.wall_ns, sum(bool(source.elapsed) for source in report.sources)
    loops = [(key, totals, first) for key, totals, first in roots if totals.count >= _LEAST_STEPS * timed]
    if not (wall and loops) or report.repeats or any(source.since_found for source in report.sources):
        return None
    key, totals, first = max(loops, key=lambda loop: (loop[1].total_ns or 0) / timed - loop[2][1])
    before = sum(first) - min(moment[0] for *_, moment in began if moment)
    in_loop = (totals.total_ns or 0) / timed - first[1]
    is_long = wall / 2 <= before < wall and in_loop >= (wall - before) / 3
    return StartUp(key.name, before / wall) if is_long else None
