"""Findings: the usual reasons why a GPU program is slow, each with its evidence and its remedy.

To add one, write a function that yields its evidence, and declare it with `@_finding`. A false finding is worse than
none, so each function stays silent unless its fault is the only likely explanation.
"""

import collections
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.model.diagnosis import Finding
from nvtxbridge.report.model.keys import SYMBOL, Site
from nvtxbridge.report.model.paths import rank_totals
from nvtxbridge.report.model.process import ROOT
from nvtxbridge.report.model.report import Report, Row
from nvtxbridge.report.model.stalls import Stall
from nvtxbridge.report.model.units import duration, percent, size

MOST = 5
_LEAST_SHARE = 0.05
_LOOP = 20  # fewer repetitions may as well be set-up
_COPY_TO_DEVICE = re.compile(r"deep_copy .* \[(?!Host\])\w+\]")


class _Evidence(NamedTuple):
    name: str
    text: str
    cost_ns: float | None
    site: Site | None
    remedy: str | None = None
    """Where the usual one does not fit."""


class _Run:
    """A report, with the figures that several findings use."""

    def __init__(self, report: Report) -> None:
        self.report, self.paths = report, report.paths
        self.processes = max(len(report.sources), 1)
        self.gpu_processes = max(sum(bool(source.gpu_busy_ns) for source in report.sources), 1)
        self._compiling = {ROOT: False}
        for index, path in enumerate(self.paths):
            self._compiling[index] = path.key.kind == "compile" or self._compiling[path.parent]
        self.compilations = [p for p in self.paths if p.key.kind == "compile" and not self._compiling[p.parent]]
        self.wall_ns = max((source.wall_ns for source in report.sources), default=0)
        compiling_ns = sum(source.elapsed.compiling_ns for source in report.sources if source.elapsed)
        with_gpu_ns = max((source.wall_ns - source.before_gpu_ns for source in report.sources), default=0)
        self.running_ns = min(self.wall_ns - compiling_ns / self.processes, with_gpu_ns)
        """Wall time without compilation or without the GPU's start, which would hide every fault of a short run."""

    def matters(self, cost_ns: float) -> bool:
        return cost_ns >= _LEAST_SHARE * self.running_ns > 0

    def stalls(self, cause: str) -> list[tuple[str, Site | None, Stall]]:
        """By the name and the line that the author knows, for one process, costliest first."""
        if not self.report.has_gpu_times or any(s.synced or s.has_tool_fences for s in self.report.sources):
            return []  # a tool's own waits are not the program's fault
        found: dict[tuple[str, Site | None], Stall] = collections.defaultdict(Stall)
        for index, path in enumerate(self.paths):
            if (
                path.totals.stalls
                and not self._compiling[index]
                and (stall := getattr(path.totals.stalls, cause)).times
            ):
                own = next((step for step in self.report.chain(path) if not step.key.is_kokkos_fence), path)
                before = found[place := (own.key.name, own.site or path.site)]
                found[place] = Stall(before.times + stall.times, before.idle_ns + stall.idle_ns)
        each = ((*place, Stall(*(value // self.gpu_processes for value in stall))) for place, stall in found.items())
        return sorted(each, key=lambda entry: -entry[2].idle_ns)


def _total(stalls: list[tuple[str, Site | None, Stall]]) -> Stall:
    return Stall(sum(stall.times for *_, stall in stalls), sum(stall.idle_ns for *_, stall in stalls))


_Detector = Callable[[_Run], Iterator[_Evidence]]
FINDINGS: dict[str, tuple[_Detector, str]] = {}
"""By code: the function that finds it, and its usual remedy."""


def _finding(code: str, remedy: str) -> Callable[[_Detector], _Detector]:
    return lambda detector: FINDINGS.setdefault(code, (detector, remedy))[0]


@_finding("launch-bound", "Fuse the kernels, give each more work, or replay them as a CUDA graph.")
def _launch_bound(run: _Run) -> Iterator[_Evidence]:
    stalls = run.stalls("launch")
    times, idle = _total(stalls)
    if times >= 10 * _LOOP and run.matters(idle):
        name, site, own = stalls[0]
        part = f" ({percent(own.idle_ns / idle)} of that for this one)" if stalls[1:] else ""
        yield _Evidence(
            name, f"The GPU waited {duration(idle)} for {times:,} launches of short kernels{part}.", idle, site
        )


@_finding("sync-in-loop", "Keep the value on the GPU, read it less often, or launch the next step before waiting.")
def _sync_in_loop(run: _Run) -> Iterator[_Evidence]:
    for name, site, (times, idle) in run.stalls("sync"):
        if times >= _LOOP and run.matters(idle):
            text = f"The host waited for the GPU {times:,} times, which left the GPU idle for {duration(idle)}."
            remedy = "Give deep_copy an execution space as its first argument, so that it does not wait."
            yield _Evidence(name, text, idle, site, remedy if _COPY_TO_DEVICE.fullmatch(name) else None)


@dataclass
class _View:
    """What one line allocated under one label, in all processes."""

    again: int = 0
    """How many of its allocations followed a free."""
    times: int = 0
    filling_ns: int = 0
    longest_ns: int = 0
    is_on_host: bool = False

    @property
    def refilling_ns(self) -> float:
        """The longest time on the host is left out, since it may be that of one far larger View."""
        others = self.times - 1 if self.longest_ns else self.times
        return (self.filling_ns - self.longest_ns) / others * self.again


def _views(run: _Run) -> dict[tuple[str, Site | None], _View]:
    views: dict[tuple[str, Site | None], _View] = collections.defaultdict(_View)
    for path in run.paths:
        if (label := path.key.view_label) is not None:
            view = views[label, path.site]
            view.filling_ns += path.totals.device_ns or path.totals.total_ns or 0
            view.longest_ns = max(view.longest_ns, 0 if path.totals.device_ns else path.totals.max_ns or 0)
            view.is_on_host = not path.totals.device_ns
            if path.totals.reallocations is not None:
                view.again, view.times = view.again + path.totals.reallocations, view.times + path.totals.count
    # The ledger also has Views that are not initialized, and the frees that no range shows.
    for space in run.report.memory:
        for entry in space.sites:
            if entry.again >= (view := views[entry.label, entry.site]).again:
                view.again, view.times, view.is_on_host = entry.again, entry.times, space.space == "Host"
    return {place: view for place, view in views.items() if view.again >= _LOOP * run.processes}


@_finding("allocation-in-loop", "Allocate once before the loop, or use a memory pool.")
def _allocation_in_loop(run: _Run) -> Iterator[_Evidence]:
    stalls, views = run.stalls("allocation"), _views(run)
    times, idle = _total(stalls)
    # CUDA's calls have no label, so the Views that need them share their time.
    on_device = [view.again for view in views.values() if not view.is_on_host]
    each = idle / max(sum(on_device), 1)
    for (label, site), view in views.items():
        cost = view.refilling_ns / run.processes + (0 if view.is_on_host else each * view.again)
        if run.matters(cost):
            text = (
                f"It was freed and allocated again {view.again // run.processes:,} times, which took {duration(cost)}."
            )
            yield _Evidence(label, text, cost, site)
    if times >= _LOOP and run.matters(idle) and not run.matters(each * max(on_device, default=0)):
        name, site, _ = stalls[0]
        text = f"Memory was freed and allocated again {times:,} times, which left the GPU idle for {duration(idle)}."
        yield _Evidence(name, text, idle, site)


@_finding("recompilation", "Define it once, and keep its arguments' types, shapes and constants the same.")
def _recompilation(run: _Run) -> Iterator[_Evidence]:
    by_function = collections.defaultdict(list)
    for path in run.compilations:
        if function := path.key.compiled_function:
            by_function[function].append(path)
    # A name that nothing was launched under, as in "compile cupy kernel", stands for many different functions.
    launched = {path.key.name for path in run.paths if path.key.kind != "compile"} if by_function else set()
    for function, paths in by_function.items():
        times = sum(path.totals.count for path in paths) // run.processes
        # The longest is taken for the first, which is needed, and includes the compiler's own start.
        cost = sum(p.totals.total_ns or 0 for p in paths) / run.processes - max(p.totals.max_ns or 0 for p in paths)
        if function.name in launched and times >= 5 and cost >= _LEAST_SHARE * run.wall_ns > 0:
            site = next((step.site for step in run.report.chain(paths[0]) if step.site), None)
            text = f"It was compiled {times:,} times, which took {duration(cost)} more than once would."
            yield _Evidence(function.name, text, cost, site)


@_finding("imbalance", "Divide the work more evenly.")
def _imbalance(run: _Run) -> Iterator[_Evidence]:
    report, balance = run.report, run.report.kernel_balance
    kernels = [row for row in report.all_rows if row.balance and row.kind in (*KERNEL_KINDS, SYMBOL)]
    if not balance or not kernels or report.missing_ranks:
        return
    if balance.clock == "host" and report.launches:
        return
    inner = [path for path in run.compilations if any(step.key.kind in KERNEL_KINDS for step in report.chain(path))]
    compiling = rank_totals(inner, report.ranks, balance.clock)
    # A rank with no kernel has another job, such as handing out work.
    work = {rank: time - compiling[rank] for rank, time in balance.by_rank.items() if time}
    if len(work) < 2:
        return
    slowest, mean, repeats = max(work, key=work.__getitem__), sum(work.values()) / len(work), len(report.repeats) or 1
    cost = (work[slowest] - mean) / repeats

    def excess(by_rank: dict[int, int]) -> float:
        return by_rank[slowest] - sum(by_rank[rank] for rank in work) / len(work)

    def own_excess(row: Row) -> float:
        """A kernel range around another one differs as much as that does, but is not the cause."""
        own_part = row.without_inner_kernels().cost_ns / max(row.cost_ns, 1)
        return excess(row.balance.by_rank) * own_part if row.balance else 0

    row = max(kernels, key=own_excess)
    # One slow call among many is a disturbance, such as another process on the same core.
    is_outlier = balance.clock == "host" and row.rank_counts[slowest] >= 10 and (row.max_ns or 0) >= cost * repeats
    if work[slowest] >= 1.2 * mean and cost >= 20e6 and run.matters(cost) and not is_outlier:
        how = (row.balance or balance).cause(row.rank_counts)
        text = (
            f"Rank {slowest} spent {duration(work[slowest] / repeats)} in kernels and the mean rank "
            f"{duration(mean / repeats)}. The largest part of the difference is {how} launches of this one."
        )
        yield _Evidence(row.name, text, cost, row.site)


@_finding("leak", "Free it before Kokkos::finalize; look for a `new` without `delete`, or a static View.")
def _leak(run: _Run) -> Iterator[_Evidence]:
    leaks = [(entry, space.space) for space in run.report.memory for entry in space.labels if entry.leaked_bytes]
    if leaks:
        entry, space = max(leaks, key=lambda leak: leak[0].leaked_bytes)
        rest = sum(other.leaked_bytes for other, _ in leaks) - entry.leaked_bytes
        others = f", nor were {size(rest)} under other labels" if rest else ""
        yield _Evidence(
            entry.label, f"{size(entry.leaked_bytes)} in {space} were never freed{others}.", None, entry.site
        )


def find(report: Report) -> list[Finding]:
    """The costliest few, in that order."""
    run, found = _Run(report), []
    for code, (detector, usual_remedy) in FINDINGS.items():
        for name, evidence, cost, site, remedy in detector(run):
            text = f"{evidence} {remedy or usual_remedy}"
            place = (site.file, site.line) if site and site.line else (None, None)
            found.append(Finding(code, name, text, None if cost is None else round(cost), *place))
    return sorted(found, key=lambda finding: (-(finding.cost_ns or 0), finding.name))[:MOST]
