"""The steps of a recording whose timeline was cut or is too long to read, from its call tree.

The tree knows each path's first call, its last end and its totals. That is enough to leave out the start-up, the first
step, early compilations and the end. The loop is long here, so any further warm-up hardly counts."""

import collections
import dataclasses

from nvtxbridge.report.model import families, modules, recording_cost, totals_by_part
from nvtxbridge.report.model.keys import Frame
from nvtxbridge.report.model.loops import Repetitions, Series
from nvtxbridge.report.model.measures import Totals
from nvtxbridge.report.model.paths import MergedPath
from nvtxbridge.report.model.process import ROOT, Elapsed
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.steps import SLOW, Cost, Place, SlowSteps, Steps, add_to
from nvtxbridge.report.model.summary import AnyReport, summarized

_MOST_STEPS_OF_A_RARE_RANGE = 1 / 3
_LEAST_EVEN_SHARE = 0.85  # of a step, for its mean to pass for its median


def _steps_of(marker: Series, report: Report) -> int:
    """A module's region opens again in the backward pass."""
    inner = set(marker.paths)
    for index, path in enumerate(report.paths):
        if path.parent in inner:
            inner.add(index)
    has_backward = any(report.paths[index].key.is_backward_node for index in inner)
    return round(
        marker.count / (2 if has_backward and modules.is_named_as_one(marker.key, report.names.frameworks) else 1)
    )


def _in_steps(totals: Totals, series: Series, marker: Series, count: int) -> Totals:
    """Its calls between the marker's first end and its last, with the mean time of all but the first."""
    first, calls = totals.recurrence, totals.count
    is_regular = series.count >= count - 1
    if not first or series.last_end <= marker.first_end or series.first_end > marker.last_end:
        return Totals(total_ns=0, self_ns=0)
    if series.key.kind == "compile" and series.last_end < marker.first_end + marker.span_ns / 2:
        return Totals(total_ns=0, self_ns=0)
    if series.first_end <= marker.first_end or is_regular:
        later = calls - first.threads
        mean_ns = ((totals.total_ns or 0) - first.first_ns) / later if later else (totals.total_ns or 0) / calls
        calls = round(calls * (count - 1) / count) if is_regular else later
    else:
        mean_ns = (totals.total_ns or 0) / calls
    changed = {"count": calls, "total_ns": round(calls * mean_ns), "bytes": totals.bytes * calls // totals.count}
    return dataclasses.replace(totals, **changed, first=None, work=None)  # type: ignore[arg-type]


def _steady_paths(report: Report, repetitions: Repetitions, marker: Series, count: int) -> tuple[list[MergedPath], int]:
    """Also gives the time of the compilations that were taken out of the steps."""
    pairs = list(zip(report.paths, repetitions.of_path, strict=True))
    totals = [_in_steps(path.totals, series, marker, count) for path, series in pairs]
    compiling_ns = 0
    for (path, series), own in zip(pairs, totals, strict=True):
        is_outermost = series.key.kind == "compile" and not (series.parent and series.parent.is_ignored)
        if is_outermost and not own.count and series.last_end > marker.first_end and (first := path.totals.recurrence):
            ns = (path.totals.total_ns or 0) - first.first_ns * (series.first_end <= marker.first_end)
            compiling_ns += ns * (series.first_end <= marker.last_end)
            while path.parent != ROOT:
                totals[path.parent].total_ns = max((totals[path.parent].total_ns or 0) - ns, 0)
                path = report.paths[path.parent]
    for own in totals:
        own.self_ns = own.total_ns
    for (path, _), own in zip(pairs, totals, strict=True):
        if path.parent != ROOT:
            totals[path.parent].self_ns = max((totals[path.parent].self_ns or 0) - (own.total_ns or 0), 0)
    return [path.with_totals(own) for (path, _), own in zip(pairs, totals, strict=True)], compiling_ns


def _even_ns(report: Report, repetitions: Repetitions, count: int) -> float:
    """What a usual step is known to hold: the ranges that occur once in each, at their medians.

    The totals cannot tell how other calls, or the time between ranges, spread over the steps."""

    def is_even(series: Series | None) -> bool:
        return bool(series and abs(series.count - count) <= 1)

    def is_inside(series: Series) -> bool:
        return bool(series.parent and (is_even(series.parent) or is_inside(series.parent)))

    outermost = (series for series in repetitions.series if is_even(series) and not is_inside(series))
    medians = (sorted(report.paths[path].totals.p50_ns or 0 for path in each.paths) for each in outermost)
    return sum(some[len(some) // 2] for some in medians)


def _add_spread(steps: Steps, report: Report, paths: list[MergedPath], repetitions: Repetitions) -> None:
    """The usual step has none of the rare ranges."""
    usual_ns, rare, known = steps.total_ns, list[tuple[Place, Totals]](), {ROOT: ""}
    for index, (path, series) in enumerate(zip(paths, repetitions.of_path, strict=True)):
        totals, around = path.totals, known[path.parent]
        is_rare = 0 < series.count <= _MOST_STEPS_OF_A_RARE_RANGE * steps.count and totals.count > 0
        holds_steps = is_rare and (totals.total_ns or 0) > 0.9 * steps.total_ns
        known[index] = "rare" if around == "rare" or (is_rare and not holds_steps) else ""
        if known[index] and not around and (totals.mean_ns or 0) > 0:
            chain = tuple(Frame(each.key, each.site) for each in report.chain(report.paths[index]))[::-1]
            rare.append((Place("other", chain), totals))
            usual_ns -= totals.total_ns or 0
    steps.medians = [round(max(usual_ns, 0) / steps.counted)]
    slow = [(place, totals) for place, totals in rare if (totals.mean_ns or 0) >= (SLOW - 1) * steps.medians[0]]
    if slow:
        slow.sort(key=lambda entry: -(entry[1].total_ns or 0))
        contents = [(place, (totals.total_ns or 0) // steps.processes) for place, totals in slow]
        times, extra_ns = max(slow[0][1].count // steps.processes, 1), sum(ns for _, ns in contents)
        every = round(steps.count / times) if times > 2 else None
        steps.slow = SlowSteps(times, [], every, steps.medians[0] + extra_ns // times, extra_ns, contents)
        steps.parts = {
            place: cost._replace(slow_ns=cost.ns)
            if any(place.chain[: len(own.chain)] == own.chain for own, _ in slow)
            else cost
            for place, cost in steps.parts.items()
        }
    elif _even_ns(report, repetitions, steps.count) < _LEAST_EVEN_SHARE * steps.medians[0]:
        steps.medians = []


def _sampled_ns(sample: Totals, marker: Series) -> int:
    """The time that one line's samples prove in the steps. It may have run all the while before and after them."""
    if not (sample.first and (calls := sample.recurrence)):
        return 0
    first, last = sample.first[0], sample.first[0] + calls.span_ns // calls.threads
    outside_ns = max(marker.first_end - first, 0) + max(last - marker.last_end, 0)
    return sample.count * totals_by_part.SAMPLE_NS - (outside_ns + totals_by_part.SAMPLE_NS) * calls.threads


def _name_host_code(steps: Steps, report: Report, marker: Series) -> None:
    """Samples know no region here, so the line with the most goes to the place with the most time left, and so on."""
    launching = {path.site for path in report.paths if path.key.kind != "region"} - {None}
    claims = collections.Counter[Frame]()
    for path in report.samples:
        if path.site not in launching:
            claims[Frame(path.key, path.site)] += max(_sampled_ns(path.totals, marker), 0)
    # The program's own functions also run inside a loader or a compilation, which keep their time.
    left = {place: cost.ns for place, cost in steps.of("host", "input", "compile").items()}
    scale = min(sum(left.values()) / max(claims.total(), 1), 1)
    for frame, claimed_ns in claims.most_common() if left else ():
        place = max(left, key=left.__getitem__)
        ns = min(int(claimed_ns * scale), left[place])
        left[place] -= ns
        if ns and place.part == "host":
            cost = steps.parts.pop(place)
            named = Cost(ns, cost.times, slow_ns=cost.slow_ns * ns // cost.ns)
            add_to(steps.parts, [(place._replace(sample=frame), named)])
            if left[place]:
                steps.parts[place] = cost._replace(ns=left[place], slow_ns=cost.slow_ns - named.slow_ns)


def _may_have_a_loop(report: Report) -> bool:
    """A quick test, for a run with very many names. A loop has many steps, or takes a fair part of the run."""
    wall_ns = report.wall_ns or 0

    def is_long(totals: Totals) -> bool:
        calls = totals.recurrence
        return bool(
            calls and calls.span_ns >= (0.001 if totals.count >= 20 * calls.threads else 0.1) * wall_ns * calls.threads
        )

    return any(is_long(path.totals) or families.may_fold(path.key) for path in report.paths)


def steady(report: AnyReport, marker_name: str | None) -> AnyReport | None:
    """Takes a report without helpers. None if it has no loop."""
    sources = [source for source in report.sources if source.elapsed]
    if not sources or not (marker_name or _may_have_a_loop(report)):
        return None
    repetitions = Repetitions(report.paths, len(sources))
    named = repetitions.named(marker_name) if marker_name else None
    loops = (
        [named] if named else [loop.marker for loop in repetitions.loops(report.wall_ns or 0, report.names.frameworks)]
    )
    if not loops or (count := _steps_of(marker := loops[0], report)) < 2:
        return None
    paths, compiling_ns = _steady_paths(report, repetitions, marker, count)
    each_ns = max(marker.span_ns - compiling_ns // len(sources), 1)
    steps = Steps(marker=marker.key.name, count=count, first=2, last=count, total_ns=each_ns * len(sources))
    steps.counted, steps.processes, steps.is_estimated = (count - 1) * len(sources), len(sources), True
    steps.left_out_ns = max(marker.first_end - min(source.began_ns for source in sources), 0) + compiling_ns // len(
        sources
    )
    steps.after_ns = max(min(source.ended_ns for source in sources) - marker.last_end, 0)
    steps.warm_up_causes = ("first calls",)
    steps.other_loops = [(other.key.name, round(other.count)) for other in loops[1:]]
    steps.parts = totals_by_part.of(paths, steps, report.launches, repetitions.folded)
    _add_spread(steps, report, paths, repetitions)
    _name_host_code(steps, report, marker)
    recording_cost.add_to(steps, paths, report.names.frameworks, sources)
    sources = [dataclasses.replace(source, elapsed=Elapsed(each_ns, None), steps=count - 1) for source in sources]
    return summarized(dataclasses.replace(report, paths=paths, sources=sources, steps=steps, gaps=[], repeats=[]))
