"""The finding about the rank that holds the others back, and about what it does meanwhile."""

import statistics
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nvtxbridge.report.analysis.findings import idle_time
from nvtxbridge.report.analysis.findings.evidence import FEWEST, Evidence, Run
from nvtxbridge.report.analysis.findings.ranks import compared_kernels, costliest_difference, median_of_others
from nvtxbridge.report.model.communication import RankSteps
from nvtxbridge.report.model.keys import Site
from nvtxbridge.report.model.notes import spell_some_ranks
from nvtxbridge.report.model.report import Row
from nvtxbridge.report.model.steps import BEYOND_CHANCE_NS, Place, alike, grouped
from nvtxbridge.report.model.units import duration, percent

_LEAST_SHARE, _LEAST_IRREGULAR_SHARE = 0.1, 0.2
_MOST, _FEWEST_FOR_USUAL = 0.8, 8
_SHORTEST_TELLING_CALL_NS = 20_000  # a shorter one takes what it takes, however fast the device is
_LEAST_UNCHANGED = 0.01  # of the kernels' time; a busy core spares a brief kernel by chance
_DOINGS = {
    "compute": "in kernels",
    "copy": "in copies",
    "input": "waiting for its DataLoader",
    "host": "in host code",
    "launch": "launching kernels",
    "sync": "in and after waits for its GPU",
    "allocation": "allocating memory",
    "compile": "compiling",
}


class _Cause(NamedTuple):
    name: str
    text: str
    site: Site | None = None
    is_work: bool = False
    """The other ranks would have to take a part of it."""


def _more_or_slower(rows: list[Row], row: Row, rank: int) -> tuple[str, bool]:
    """Larger inputs leave some kernels as they are, such as an optimizer's. A slower device does not."""

    def ratio(figures: Mapping[int, int]) -> float:
        return figures[rank] / max(median_of_others(figures, rank), 1)

    calls, usual = row.rank_counts[rank], median_of_others(row.rank_counts, rank)
    longer = ratio(row.balance.by_rank) if row.balance else 1
    if not usual or ratio(row.rank_counts) - 1 >= (longer - 1) / 2:
        more = f"calls this kernel {calls / usual:.1f} times as often" if usual else "is alone in calling this kernel"
        return f"It has more work, and {more}. Divide the work more evenly.", True
    if (work := row.rank_work) and median_of_others(work, rank):
        sizes = ratio(work) / ratio(row.rank_counts)
        if sizes - 1 >= min((longer - 1) / 4, 1) > 0:
            more = f"each call of this kernel has {sizes:.1f} times the {'FLOP' if row.flops else 'bytes'}"
            return f"It has more work: {more}. Divide the work more evenly.", True
    chosen = [each for each in rows if each.cost_ns >= _SHORTEST_TELLING_CALL_NS * each.count]
    telling = [each.balance.by_rank for each in chosen if each.balance and median_of_others(each.rank_counts, rank)]
    unchanged = [times for times in telling if ratio(times) - 1 < (longer - 1) / 4]
    unchanged_ns, all_ns = (sum(median_of_others(times, rank) for times in some) for some in (unchanged, telling))
    takes = f"each call of this kernel takes {longer:.1f} times as long"
    if unchanged_ns > _LEAST_UNCHANGED * all_ns:
        return f"It has more work: {takes}, while other kernels do not differ. Divide the work more evenly.", True
    if len(telling) < FEWEST:
        return f"{takes.capitalize()}. Divide the work more evenly or, if it is even, check that rank's device.", False
    remedy = "Unless its inputs are larger, check that device's clock, and what else runs on it."
    return f"Its work is slower: {takes}, and its other kernels are slower too. {remedy}", False


def _places(late: RankSteps, others: list[RankSteps], part: str) -> list[tuple[Place, float, float]]:
    """Each with its time in a step of the late rank and of the median other one. The greatest excess comes first."""
    theirs = [{alike(p): cost.ns / each.steps.counted for p, cost in grouped(each.steps.of(part))} for each in others]
    found = [
        (place, cost.ns / late.steps.counted, statistics.median(each.get(alike(place), 0) for each in theirs))
        for place, cost in grouped(late.steps.of(part))
    ]
    return sorted(found, key=lambda entry: entry[2] - entry[1])


def _cause(run: Run, late: RankSteps, others: list[RankSteps], lateness_ns: float) -> _Cause:
    excess = {part: late.per_step(part) - statistics.median(each.per_step(part) for each in others) for part in _DOINGS}
    part = max(excess, key=excess.__getitem__)
    if excess[part] < lateness_ns / 3:
        return _Cause(late.title, "No one part of its step explains that; --by rank lists its ranges.")
    text = f"It spends {duration(excess[part])} more {_DOINGS[part]}"
    if part == "compute":
        if late.rank is None or not (rows := compared_kernels(run)):
            return _Cause(late.title, f"{text}. Divide the work more evenly.")
        row = costliest_difference(rows, late.rank)
        verdict, is_work = _more_or_slower(rows, row, late.rank)
        return _Cause(row.name, f"{text}. {verdict}", row.site, is_work)
    (place, own_ns, usual_ns), *rest = _places(late, others, part)
    if part == "input":
        return _Cause("DataLoader", f"{text}. {idle_time.loader_remedy(place)}", place.site)
    remedy = "Make that faster, share it among the ranks, or let it overlap the kernels."
    if own_ns - usual_ns >= _MOST * excess[part]:
        text += place.between
    else:
        text += f". The largest part of that, {duration(own_ns - usual_ns)}, is{place.between or ' here'}"
        large = [(own, usual) for _, own, usual in rest if usual >= _LEAST_SHARE * usual_ns]
        if usual_ns and large and all(own >= usual * (3 + own_ns / usual_ns) / 4 for own, usual in large):
            remedy = "All of it is slower. Unless that rank's inputs are larger, check what else runs on its cores."
    return _Cause(place.name or idle_time.HOST_CODE, f"{text}. {remedy}", place.site)


def _per_step(run: Run, ns: float) -> str:
    return f"{duration(ns)} a step" if run.steps.marker else duration(ns)


def _over_all_steps(run: Run, ns: float) -> float:
    return ns * run.each(run.steps.counted)


def _one_late_rank(run: Run, late: RankSteps, others: list[RankSteps], lateness_ns: float) -> Iterator[Evidence]:
    """A machine's noise makes one rank a little later than another in some of the steps."""
    is_usual = bool(run.steps.marker) and late.late_steps >= max(_MOST * late.sampled_steps, _FEWEST_FOR_USUAL)
    least = _LEAST_SHARE if is_usual else _LEAST_IRREGULAR_SHARE
    if not run.matters(_over_all_steps(run, lateness_ns), least):
        return
    if late.late_steps < min(FEWEST, late.sampled_steps) if run.steps.marker else lateness_ns < BEYOND_CHANCE_NS:
        return
    when = ""
    if run.steps.marker:
        is_always = late.late_steps == late.sampled_steps
        when = " in every step" if is_always else f" in {late.late_steps} of {late.sampled_steps} steps"
    text = f"{late.title[0].upper()}{late.title[1:]}{f' on {late.host}' if late.host else ''} is late{when}, and "
    text += f"{'the others wait' if others[1:] else f'{others[0].title} waits'} {_per_step(run, lateness_ns)} for it."
    halfway_ns = late.wait_ns + lateness_ns / 2
    like_it = [each for each in others if each.wait_ns < halfway_ns]
    if ranks := [each.rank for each in like_it if each.rank is not None]:
        is_there = bool(late.host) and all(each.host == late.host for each in like_it)
        text += f" So {'are ranks' if ranks[1:] else 'is rank'} {spell_some_ranks(ranks)}{', on that host' * is_there}."
    cause = _cause(run, late, [each for each in others if each.wait_ns >= halfway_ns], lateness_ns)
    saved_ns = lateness_ns * (len(others) - len(like_it)) / (len(others) + 1) if cause.is_work else lateness_ns
    if run.matters(saved_ns := _over_all_steps(run, saved_ns), least):
        yield Evidence(cause.name, f"{text} {cause.text}", saved_ns, cause.site, late.rank)


def _moving_lateness(run: Run, ranks: list[RankSteps]) -> Iterator[Evidence]:
    """The stages of a pipeline all wait too, but each of them alike in every step."""
    wait_ns = statistics.mean(each.wait_ns for each in ranks)
    causes = [each.surplus for each in ranks if each.surplus and each.surplus[1] >= wait_ns / 2]
    causes = [(place, ns) for place, ns in causes if place.part in _DOINGS]
    if not run.matters(_over_all_steps(run, wait_ns), _LEAST_IRREGULAR_SHARE) or len(causes) < 2:
        return
    if run.each(run.steps.counted) < 2 * FEWEST:
        return
    part = statistics.mode(place.part for place, _ in causes)
    place, ns = sorted((cause for cause in causes if cause[0].part == part), key=lambda cause: cause[1])[-1]
    worst = max(ranks, key=lambda each: each.caused_ns)
    share = percent(worst.caused_ns / max(sum(each.caused_ns for each in ranks), 1))
    text = (
        f"The late rank changes from step to step, and a rank waits {_per_step(run, wait_ns)}. None causes more of "
        f"that than {worst.title}, with {share}. A late rank spends up to {duration(ns)} more {_DOINGS[part]}"
    )
    remedies = {"compute": "Give all ranks batches of one size.", "input": "Raise num_workers or prefetch_factor."}
    remedy = remedies.get(part, "Make that faster, or let all ranks do it in the same step.")
    # Work can only be shared out. Without any other cause, the late rank saves its time too.
    saved_ns = wait_ns if part == "compute" else max(min(ns, wait_ns * len(ranks) / (len(ranks) - 1)), wait_ns)
    name = "DataLoader" if part == "input" else place.name or "the ranks"
    yield Evidence(name, f"{text}{place.between}. {remedy}", _over_all_steps(run, saved_ns), place.site)


def find(run: Run) -> Iterator[Evidence]:
    """The ranks move in lockstep, so the one that waits least is the one that the others wait for. That holds through
    subgroups and neighbours too."""
    ranks = run.report.rank_steps
    if any(each.per_step("compute", "launch") for each in ranks):  # one with no kernel has another job
        ranks = [each for each in ranks if each.per_step("compute", "launch")]
    if len(ranks) < 2:
        return
    late = min(ranks, key=lambda each: each.wait_ns + each.unmatched_ns / each.steps.counted)
    others = [each for each in ranks if each is not late]
    own_ns = late.wait_ns + late.unmatched_ns / late.steps.counted
    lateness_ns = statistics.median_high(each.wait_ns for each in others) - own_ns
    # Where ranks take turns on a GPU, one is kept waiting by the very kernel that waits for it.
    lateness_ns -= max(late.per_step("other") - statistics.median(each.per_step("other") for each in others), 0)
    if lateness_ns > own_ns:
        yield from _one_late_rank(run, late, others, lateness_ns)
    elif run.steps.marker:
        yield from _moving_lateness(run, ranks)
