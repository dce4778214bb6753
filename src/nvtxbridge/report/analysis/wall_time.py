"""Where the wall time went."""

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.model.diagnosis import Breakdown
from nvtxbridge.report.model.keys import Key
from nvtxbridge.report.model.process import ROOT, Gap
from nvtxbridge.report.model.report import Report

_ACTIVITIES = {**dict.fromkeys(KERNEL_KINDS, "kernels"), "copy": "copies", "fence": "fences", "compile": "compilation"}


def breakdown(report: Report) -> Breakdown:
    """Time belongs to the innermost activity, but everything inside a compilation belongs to that."""
    times = dict.fromkeys(["launches", *_ACTIVITIES.values(), "waiting for the GPU"], 0)
    activity: dict[int, str | None] = {ROOT: None}
    for index, path in enumerate(report.paths):
        outer = activity[path.parent]
        own = _ACTIVITIES.get(path.key.kind, outer)
        if own == "kernels" and (report.has_gpu_times or path.key in report.launches):
            own = "launches"
        activity[index] = own = outer if outer == "compilation" else own
        if own == "launches" and (waiting_ns := path.totals.waiting_ns):
            times["waiting for the GPU"] += waiting_ns
            times[own] -= waiting_ns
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
