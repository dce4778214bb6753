"""Findings: the usual reasons why a GPU program is slow, each with its evidence and its remedy.

To add one, write a function that yields its evidence, and declare it with `@_finding`. A false finding is worse than
none, so each function stays silent unless its fault is the only likely explanation.
"""

import collections
import functools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.analysis import ranks
from nvtxbridge.report.analysis.housekeeping import is_own_fence
from nvtxbridge.report.model.keys import SYMBOL, Key, Site
from nvtxbridge.report.model.paths import MergedPath, rank_totals
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.stalls import Stall
from nvtxbridge.report.model.units import duration, percent, size

MOST = 5
_LEAST_SHARE = 0.05
_LOOP = 20  # fewer repetitions may as well be set-up
_COPY_TO_DEVICE = re.compile(r"deep_copy .* \[(?!Host\])\w+\]")


class Finding(NamedTuple):
    code: str
    name: str
    text: str
    """The evidence, and then the usual remedy."""
    cost_ns: int | None
    """About how much time one process would save. None for a fault that costs no time."""
    file: str | None = None
    line: int | None = None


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
        self._compiling = [False] * (len(self.paths) + 1)  # the last entry stands for the parent -1
        for index, path in enumerate(self.paths):
            self._compiling[index] = path.key.kind == "compile" or self._compiling[path.parent]
        self.compilations = [p for p in self.paths if p.key.kind == "compile" and not self._compiling[p.parent]]
        self.wall_ns = max((source.elapsed.wall_ns for source in report.sources if source.elapsed), default=0)

    @functools.cached_property
    def running_ns(self) -> float:
        """Wall time without compilation, which would hide every other fault of a short run."""
        return self.wall_ns - sum(path.totals.total_ns or 0 for path in self.compilations) / self.processes

    def matters(self, cost_ns: float) -> bool:
        return cost_ns >= _LEAST_SHARE * self.running_ns > 0

    def key(self, path: MergedPath) -> Key:
        return self.report.names.folded.get(path.key, path.key)

    def chain(self, path: MergedPath) -> Iterator[MergedPath]:
        """The path, and those around it."""
        yield path
        while path.parent >= 0:
            yield (path := self.paths[path.parent])

    def stalls(self, cause: str) -> list[tuple[str, Site | None, Stall]]:
        """By the name and the line that the author knows, for one process, costliest first."""
        if not (self.report.from_bridge and self.report.has_gpu_times) or any(
            source.synced for source in self.report.sources
        ):
            return []  # a tool's own waits are not the program's fault
        found: dict[tuple[str, Site | None], Stall] = collections.defaultdict(Stall)
        for path, is_compiling in zip(self.paths, self._compiling, strict=False):
            if path.totals.stalls and not is_compiling and (stall := getattr(path.totals.stalls, cause)).times:
                own = next((step for step in self.chain(path) if not is_own_fence(step.key)), path)
                before = found[place := (self.key(own).name, own.site or path.site)]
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


@_finding("allocation-in-loop", "Allocate once before the loop, or use a memory pool.")
def _allocation_in_loop(run: _Run) -> Iterator[_Evidence]:
    stalls = run.stalls("allocation")
    times, idle = _total(stalls)
    labels = [entry for space in run.report.memory for entry in space.labels if entry.again >= _LOOP * run.processes]
    filling: dict[str, int] = collections.Counter()
    for path in run.paths if labels else ():
        if view := re.match(r"Kokkos::View::(?:initialization|destruction) \[(.*)\]", path.key.name):
            filling[view[1]] += path.totals.device_ns or path.totals.total_ns or 0
    # CUDA's calls have no label, so the labels share their time.
    shared = idle / max(sum(entry.again for entry in labels), 1)
    for entry in labels:
        cost = filling[entry.label] * entry.again / entry.times / run.processes + shared * entry.again
        if run.matters(cost):
            text = (
                f"It was freed and allocated again {entry.again // run.processes:,} times, which took {duration(cost)}."
            )
            yield _Evidence(entry.label, text, cost, entry.site)
    if times >= _LOOP and run.matters(idle) and not run.matters(shared * max((e.again for e in labels), default=0)):
        name, site, _ = stalls[0]
        text = f"Memory was freed and allocated again {times:,} times, which left the GPU idle for {duration(idle)}."
        yield _Evidence(name, text, idle, site)


@_finding("recompilation", "Define it once, and keep its arguments' types, shapes and constants the same.")
def _recompilation(run: _Run) -> Iterator[_Evidence]:
    by_function = collections.defaultdict(list)
    for path in run.compilations:
        if named := re.fullmatch(r"compile (.+?)(\(.*\))?", path.key.name):
            by_function[named[1]].append(path)
    # A name that nothing was launched under, as in "compile cupy kernel", stands for many different functions.
    launched = {path.key.name for path in run.paths if path.key.kind != "compile"} if by_function else set()
    for function in by_function.keys() & launched:
        paths = by_function[function]
        times = sum(path.totals.count for path in paths) // run.processes
        # The longest is taken for the first, which is needed, and includes the compiler's own start.
        cost = sum(p.totals.total_ns or 0 for p in paths) / run.processes - max(p.totals.max_ns or 0 for p in paths)
        if times >= 5 and cost >= _LEAST_SHARE * run.wall_ns > 0:
            site = next((step.site for step in run.chain(paths[0]) if step.site), None)
            yield _Evidence(
                function,
                f"It was compiled {times:,} times, which took {duration(cost)} more than once would.",
                cost,
                site,
            )


@_finding("imbalance", "Divide the work more evenly.")
def _imbalance(run: _Run) -> Iterator[_Evidence]:
    report, balance = run.report, run.report.kernel_balance
    kernels = [row for row in report.all_rows if row.balance and row.kind in (*KERNEL_KINDS, SYMBOL)]
    if not balance or not kernels or report.missing_ranks:
        return
    if balance.clock == "host" and report.launches:
        return
    inner = [path for path in run.compilations if any(step.key.kind in KERNEL_KINDS for step in run.chain(path))]
    compiling = rank_totals(inner, report.ranks, balance.clock)
    # A rank with no kernel has another job, such as handing out work.
    work = {rank: time - compiling[rank] for rank, time in balance.by_rank.items() if time}
    if len(work) < 2:
        return
    slowest, mean, repeats = max(work, key=work.__getitem__), sum(work.values()) / len(work), len(report.repeats) or 1
    cost = (work[slowest] - mean) / repeats

    def excess(by_rank: dict[int, int]) -> float:
        return by_rank[slowest] - sum(by_rank[rank] for rank in work) / len(work)

    row = max(kernels, key=lambda row: excess(row.balance.by_rank) if row.balance else 0)
    # One slow call among many is a disturbance, such as another process on the same core.
    is_outlier = balance.clock == "host" and row.rank_counts[slowest] >= 10 and (row.max_ns or 0) >= cost * repeats
    if work[slowest] >= 1.2 * mean and cost >= 20e6 and run.matters(cost) and not is_outlier:
        how = ranks.cause(row.balance or balance, row.rank_counts)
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
