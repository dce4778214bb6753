"""The sentences around a table: where the wall time went, the ranks, the memory and the findings."""

import os
from collections.abc import Callable, Iterator, Mapping

from nvtxbridge.report.model import gpus
from nvtxbridge.report.model.diagnosis import Finding
from nvtxbridge.report.model.keys import place_of
from nvtxbridge.report.model.notes import spell_some_ranks
from nvtxbridge.report.model.process import Allocations, Memory
from nvtxbridge.report.model.report import Report, Row
from nvtxbridge.report.model.steps import grouped
from nvtxbridge.report.model.units import duration, percent, size
from nvtxbridge.report.writers import steps

_MOST_LISTED = 3
_MOST_GPUS = 8
_OUTSIDE = "outside any range"
_LEAST_SHOWN = 0.0005
_LEAST_GAP_SHARE = 0.05


def host_shares(report: Report) -> dict[str, int]:
    """The host's time by what it was spent on, in the words of the first line."""
    times = report.diagnosis.host_time
    shares = {activity: ns for activity, ns in times.activities.items() if ns}
    shares |= {"between them inside regions" if shares else "regions": times.between_ns} if times.between_ns else {}
    return shares | ({_OUTSIDE: times.unmarked_ns} if times.unmarked_ns is not None else {})


def _host_line(report: Report) -> str:
    shares, whole = host_shares(report), report.whole_ns
    listed = ", ".join(
        f"{what} {percent(ns / whole)}" for what, ns in shares.items() if ns >= _LEAST_SHOWN * whole or what == _OUTSIDE
    )
    timed = sum(bool(source.elapsed) for source in report.main_sources)
    line = f"Wall time {duration(report.wall_ns)}"
    line += f" on the slowest of {timed} processes. Over all of them" if timed > 1 else ""
    line += f"{', on the host' if report.has_gpu_times else ''}: {listed}." if listed else "."
    if sum(shares.values()) > 1.005 * whole:
        line += " Threads overlap, so that is more than 100%."
    if _OUTSIDE not in shares:
        line += " The time outside any range is unknown: ranges overlap, and the timeline is too long or not whole."
    return line


def _busy(report: Report) -> list[str]:
    shares = dict(zip(gpus.titles(report.gpus), (gpu.share for gpu in report.gpus), strict=True))
    if len(shares) <= _MOST_GPUS:
        return [f"{title} was busy {percent(share)}" for title, share in shares.items()]
    import statistics  # late: it is slow to import

    extremes = (min(shares, key=shares.__getitem__), max(shares, key=shares.__getitem__))
    median = f"The median of {len(shares)} GPUs was busy {percent(statistics.median(shares.values()))}"
    return [median, *(f"{title} was busy {percent(shares[title])}" for title in extremes)]


def on_gpus(report: Report) -> Iterator[str]:
    """A step's parts do not tell several GPUs apart, nor do they show other processes on the same one."""
    if report.gpus[1:] or (report.gpus and report.sources[1:]):
        yield f"{', '.join(_busy(report))} of this time."
    if (users := max((gpu.users for gpu in report.gpus), default=0)) > 1:
        yield (
            f"{users} processes share one GPU. The parts are the mean over the processes, and the kernels of each "
            "stay queued or take longer while another's run."
        )


def opening(report: Report, shown: Mapping[str, str] | None = None) -> Iterator[str]:
    """`shown` has the names as the table shows them."""
    if report.loop:
        yield from steps.as_sentences(report.loop, shown or {})
        yield from on_gpus(report)
        return
    if not (report.wall_ns and report.whole_ns):
        return
    yield _host_line(report)
    if report.steps and report.steps.left_out_ns:
        yield f"The {duration(report.steps.left_out_ns)} before the first real work are left out; --steps all has them."
    parts = _busy(report)
    if mpi := [source.mpi_ns for source in report.main_sources if source.mpi_ns is not None]:
        parts.append(f"MPI calls took {percent(sum(mpi) / report.whole_ns)}")
    if parts:
        yield f"{', '.join(parts)} of the wall time."
    names, wall = shown or {}, report.wall_ns
    gaps = [gap for gap in report.diagnosis.gaps[:_MOST_LISTED] if gap.total_ns >= _LEAST_GAP_SHARE * wall]
    for gap in gaps:
        after, before = (names.get(key.name, key.name) for key in (gap.after, gap.before))
        gaps_take = f"{gap.times:,} gaps take" if gap.times > 1 else "A gap takes"
        yield f'  {gaps_take} {percent(gap.total_ns / wall)}, between "{after}" and "{before}".'
    for place, cost in grouped(report.steps.of("host"))[:_MOST_LISTED] if report.steps else ():
        if place.sample and cost.ns >= _LEAST_GAP_SHARE * report.whole_ns:
            yield f"  Host code takes {percent(cost.ns / report.whole_ns)} in {steps.where(place, names)}."


def heading_of(report: Report, finding: Finding) -> str:
    whole = "a step" if (report.steady or report).loop else "the run"
    return f"{finding.code}, up to {finding.saving:.0%} of {whole}" if finding.saving else finding.code


def found(report: Report, shown: Mapping[str, str] | None = None) -> Iterator[str]:
    for number, finding in enumerate(report.findings, 1):
        where = f" ({os.path.basename(finding.file)}:{finding.line})" if finding.file else ""
        name = (shown or {}).get(finding.name, finding.name)
        yield f"{number}. {heading_of(report, finding)}: {name}{where}. {finding.text}"


def _on_work_without_waiting(report: Report) -> str:
    ranks = report.rank_steps
    slowest, mean_ns = max(ranks, key=lambda each: each.work_ns), sum(each.work_ns for each in ranks) / len(ranks)
    work = f"{duration(slowest.work_ns)} of work{' a step' if report.loop else ''}"
    return f"Slowest of {len(ranks)} ranks: {slowest.title}, with {work} against a mean of {duration(mean_ns)}."


def on_ranks(report: Report) -> Iterator[str]:
    if (report.steady or report).rank_steps:
        yield _on_work_without_waiting(report.steady or report)
        return
    if not (balance := report.kernel_balance):
        return
    rank, work = balance.slowest_rank, "launches" if balance.clock == "host" and report.launches else "work"
    line = (
        f"Slowest of {len(report.ranks)} ranks: rank {rank}, with {duration(balance.max_ns)} "
        f"of {work} against a mean of {duration(balance.mean_ns)}."
    )
    if unevenness := report.diagnosis.unevenness:
        counts, waiting, where = unevenness
        if counts and balance.cause(counts) == "more":
            mean = sum(counts.values()) / len(counts)
            line += f" It has more launches: {counts[rank]:,} against a mean of {mean:,.0f}."
        elif counts:
            line += " Its launches are slower."
        if where:
            who = f"Ranks {spell_some_ranks(waiting)} wait" if waiting[1:] else f"Rank {waiting[0]} waits"
            line += f" {who} for it {where}."
    yield line


def _listed(labels: list[Allocations], figure: Callable[[Allocations], int], spell: Callable[[int], str]) -> str:
    chosen = sorted(filter(figure, labels), key=figure, reverse=True)
    more = [f"{len(chosen) - _MOST_LISTED} more"] * (len(chosen) > _MOST_LISTED)
    return ", ".join([*(f"{entry.label} {spell(figure(entry))}" for entry in chosen[:_MOST_LISTED]), *more])


def on_memory(memory: Memory) -> str:
    rank = "" if memory.rank is None else f" on rank {memory.rank}"
    line = f"Memory in {memory.space} peaked at {size(memory.peak_bytes)}{rank}"
    holders = _listed(memory.labels, lambda entry: entry.at_peak_bytes, size)
    line += f": {holders}." if holders else "."
    if often := _listed(memory.labels, lambda entry: entry.times * bool(entry.again), "{:,} times".format):
        line += f" Allocated again and again: {often}."
    if leaked := _listed(memory.labels, lambda entry: entry.leaked_bytes, size):
        line += f" Never freed: {leaked}."
    return line


def on_coverage(report: Report) -> Iterator[str]:
    if report.named_share is not None:
        yield f"{percent(report.named_share)} of the GPU's time is inside a range."


def on_helpers(report: Report) -> Iterator[str]:
    if any(source.is_helper and source.elapsed for source in report.sources):
        yield "The rows include helper processes, such as a loader's workers. The wall time and the findings do not."


def on_counters(report: Report) -> Iterator[str]:
    for name, counter in report.counters.items():
        if not any(name == f"memory {space.space}" and counter.max <= space.peak_bytes for space in report.memory):
            peak = size(counter.max) if name.startswith("memory ") else f"{counter.max:g}"
            yield f"{name}: at most {peak} in {counter.samples} samples."


def closing(report: Report) -> list[str]:
    memory = map(on_memory, report.memory)
    return [*on_coverage(report), *on_ranks(report), *memory, *on_counters(report), *on_helpers(report), *report.notes]


def on_sites(rows: list[Row]) -> Iterator[str]:
    if any(row.site_count > 1 for row in rows):
        yield "+N counts a name's further call sites; --by line lists them."
    if own := list(dict.fromkeys(place_of(line) for row in rows for line in row.own_lines)):
        yield f"The lines of installed packages are reached from {', '.join(own[:3])}{' and others' * bool(own[3:])}."


def on_dropped(parts: list[str]) -> Iterator[str]:
    if parts:
        yield f"Names are shown without {' and '.join(parts)}."


def everything(report: Report) -> list[str]:
    return [*opening(report), *found(report), *closing(report)]
