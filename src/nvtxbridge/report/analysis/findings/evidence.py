"""What a finding is made from, and the measures that all findings share."""

from typing import NamedTuple

from nvtxbridge.report.model.keys import Site
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.steps import Cost, Costs, Steps
from nvtxbridge.report.model.units import duration

FEWEST = 3
OFTEN = 20  # without a loop, fewer repetitions may as well be set-up


class Evidence(NamedTuple):
    name: str
    text: str
    """What was seen, and then the remedy."""
    cost_ns: float | None
    """For one process, over all counted steps."""
    site: Site | None
    rank: int | None = None
    saving: float | None = None
    """Where it does not follow from the cost."""


class Run:
    def __init__(self, report: Report, whole: Report) -> None:
        """`report` has the steady steps, where there are any. Neither has helpers."""
        self.report, self.whole, self.paths = report, whole, report.paths
        self.processes = max(len(report.sources), 1)
        wall_ns = max((source.wall_ns for source in report.sources), default=0)
        self.steps = steps = report.steps or Steps(marker=None, total_ns=wall_ns)
        self.unprofiled_ns = (steps.total_ns - steps.profiler_ns) / steps.processes
        self.running_ns = self.unprofiled_ns
        """What a cost is held against. Without a loop, compilation would hide every fault of a short run."""
        if not steps.marker:
            compiling_ns = sum(source.elapsed.compiling_ns for source in report.sources if source.elapsed)
            self.running_ns -= compiling_ns / self.processes
        self.has_tool_waits = any(source.synced or source.has_tool_fences for source in report.sources)

    def share(self, cost_ns: float) -> float:
        return round(min(cost_ns / max(self.unprofiled_ns, 1), 1), 4)

    def matters(self, cost_ns: float, least_share: float = 0.05) -> bool:
        return cost_ns >= least_share * self.running_ns > 0

    def recurs(self, times: float) -> bool:
        """Takes those of one process."""
        in_most_steps = self.steps.marker is not None and times >= max(self.each(self.steps.counted) / 2, FEWEST)
        return times >= OFTEN or in_most_steps

    def each(self, figure: float) -> float:
        """A sum over the processes, for one of them."""
        return figure / self.steps.processes

    def time(self, ns: float) -> str:
        """Spells one process's time over all steps."""
        steps = self.steps
        return f"{duration(ns * steps.processes / steps.counted)} a step" if steps.marker else duration(ns)

    def times(self, count: float) -> str:
        steps = self.steps
        per_step = count * steps.processes / steps.counted
        if not steps.marker or per_step < 0.9:
            return f"{count:,.0f} times"
        return "once a step" if per_step < 1.5 else f"{per_step:,.0f} times a step"

    def total_of(self, *parts: str) -> int:
        """Over all processes."""
        return sum(cost.ns for cost in self.steps.of(*parts).values())

    def usual(self, *parts: str) -> Costs:
        """Without the profiler's own time, and without what `slow-steps` explains."""
        slow = self.steps.slow
        is_explained = bool(slow and slow.is_explained)
        return {
            place: Cost(max(cost.own_ns - cost.own_slow_ns * is_explained, 0), cost.times, peak=cost.peak)
            for place, cost in self.steps.of(*parts).items()
        }
