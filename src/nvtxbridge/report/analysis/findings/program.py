"""The findings that come from counts and totals: allocations, compilations and leaks."""

import collections
from collections.abc import Iterator
from dataclasses import dataclass

from nvtxbridge.report.analysis.findings.evidence import Evidence, Run
from nvtxbridge.report.model.keys import Function, Site
from nvtxbridge.report.model.paths import MergedPath
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.steps import grouped, total
from nvtxbridge.report.model.units import duration, size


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
        return (self.filling_ns - self.longest_ns) / max(others, 1) * self.again


def _views(run: Run) -> dict[tuple[str, Site | None], _View]:
    views: dict[tuple[str, Site | None], _View] = collections.defaultdict(_View)
    calls: dict[tuple[str, Site | None], int] = collections.Counter()
    for path in run.paths:
        if (label := path.key.view_label) is not None:
            view = views[label, path.site]
            view.filling_ns += path.totals.device_ns or path.totals.total_ns or 0
            view.longest_ns = max(view.longest_ns, 0 if path.totals.device_ns else path.totals.max_ns or 0)
            calls[label, path.site] += path.totals.count
            view.is_on_host = not path.totals.device_ns
            if path.totals.reallocations is not None:
                view.again, view.times = view.again + path.totals.reallocations, view.times + path.totals.count
    # The ledger also has Views that are not initialized, and the frees that no range shows.
    for space in run.report.memory:
        for entry in space.sites:
            if entry.again >= (view := views[entry.label, entry.site]).again:
                view.is_on_host, times = space.space == "Host", calls.get((entry.label, entry.site)) or entry.times
                view.again, view.times = min(entry.again, times), times
    return {place: view for place, view in views.items() if view.again and run.recurs(view.again / run.processes)}


def allocation_in_loop(run: Run) -> Iterator[Evidence]:
    remedy, views = "Allocate once before the loop, or use a memory pool.", _views(run)
    stalls = {} if run.has_tool_waits else run.steps.reallocations
    times, idle = run.each(total(stalls.values()).times), run.each(total(stalls.values()).ns)
    # The usual allocation must matter. But in a loop, the rare very slow ones would go away with it.
    all_idle = max(run.each(total(run.usual("allocation").values()).ns) * bool(stalls and run.steps.marker), idle)
    # CUDA's calls have no label, so the Views that need them share their time.
    on_device = [view.again for view in views.values() if not view.is_on_host]
    for (label, site), view in views.items():
        share, filling = 0 if view.is_on_host else view.again / sum(on_device), view.refilling_ns / run.processes
        if run.matters(filling + share * idle):
            cost, often = filling + share * all_idle, run.times(view.again / run.processes)
            yield Evidence(
                label, f"It is freed and allocated again {often}, which takes {run.time(cost)}. {remedy}", cost, site
            )
    largest_share = max(on_device) / sum(on_device) if on_device else 0
    if stalls and run.recurs(times) and run.matters(idle) and not run.matters(largest_share * idle):
        place = grouped(stalls)[0][0]
        text = f"Memory is freed and allocated again {run.times(times)}, and the GPU is idle for {run.time(all_idle)}."
        yield Evidence(place.name or "the program", f"{text} {remedy}", all_idle, place.site)


def compilations(report: Report) -> list[MergedPath]:
    """The outermost ones."""
    every = (path for path in report.paths if path.key.kind == "compile")
    return [path for path in every if sum(step.key.kind == "compile" for step in report.chain(path)) == 1]


def _by_function(report: Report) -> dict[Function, list[MergedPath]]:
    found = collections.defaultdict(list)
    for path in compilations(report):
        if function := path.key.compiled_function:
            found[function].append(path)
    return found


def recompilation(run: Run) -> Iterator[Evidence]:
    whole, by_function = run.whole, _by_function(run.whole)
    in_steps = _by_function(run.report) if run.steps.marker else {}
    # Tracing and lowering have ranges of their own, so the functions share all of the steps' compilation.
    steady_times = {function: sum(path.totals.total_ns or 0 for path in paths) for function, paths in in_steps.items()}
    scale = run.each(total(run.steps.of("compile").values()).ns) / max(sum(steady_times.values()), 1)
    # A name that nothing was launched under, as in "compile cupy kernel", stands for many different functions.
    launched = {path.key.name for path in whole.paths if path.key.kind != "compile"} if by_function else set()
    for function, paths in by_function.items():
        times = sum(path.totals.count for path in paths) // len(whole.sources)
        # The longest is taken for the first, which is needed, and includes the compiler's own start.
        cost = sum(p.totals.total_ns or 0 for p in paths) / len(whole.sources) - max(
            p.totals.max_ns or 0 for p in paths
        )
        steady_ns = steady_times.get(function, 0) * scale
        goes_on = run.each(sum(path.totals.count for path in in_steps.get(function, ()))) >= 2
        is_costly = times >= 5 and cost >= 0.05 * (whole.wall_ns or 0) > 0
        if function.name in launched and (is_costly or ((times >= 5 or goes_on) and run.matters(steady_ns))):
            site = next((step.site for step in whole.chain(paths[0]) if step.site), None)
            text = (
                f"It was compiled {times:,} times, which took {duration(cost)} more than once would. "
                "Define it once, and keep its arguments' types, shapes and constants the same."
            )
            yield Evidence(function.name, text, cost, site, saving=run.share(steady_ns) if run.steps.marker else None)


def leak(run: Run) -> Iterator[Evidence]:
    leaks = [(entry, space.space) for space in run.report.memory for entry in space.labels if entry.leaked_bytes]
    if leaks:
        entry, space = max(leaks, key=lambda leak: leak[0].leaked_bytes)
        rest = sum(other.leaked_bytes for other, _ in leaks) - entry.leaked_bytes
        others = f", nor were {size(rest)} under other labels" if rest else ""
        remedy = "Free it before Kokkos::finalize; look for a `new` without `delete`, or a static View."
        text = f"{size(entry.leaked_bytes)} in {space} were never freed{others}. {remedy}"
        yield Evidence(entry.label, text, None, entry.site)
