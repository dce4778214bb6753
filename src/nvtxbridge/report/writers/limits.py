"""How far the kernels are from the hardware's limit: the column, and the sentences under the table."""

import collections
from collections.abc import Iterator, Mapping

from nvtxbridge.report.model import limits, studies
from nvtxbridge.report.model.devices import MEMORY
from nvtxbridge.report.model.hardware import Kernel, Limit
from nvtxbridge.report.model.keys import place_of
from nvtxbridge.report.model.matrix_kernels import units_of
from nvtxbridge.report.model.measures import Row
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.units import flops, size
from nvtxbridge.report.writers.columns import Column

_SOURCES = {limits.WORK: "FLOP and bytes", limits.STUDY: "ncu", limits.SAMPLES: "sampled counters"}
_UNITS = {
    MEMORY: "the memory's bandwidth",
    studies.L1: "the L1 cache's bandwidth",
    studies.L2: "the L2 cache's bandwidth",
    studies.ISSUE: "the rate at which instructions can be issued",
    studies.TENSOR: "the tensor cores' time",
    studies.FP64: "the fp64 units' time",
    studies.ARITHMETIC: "an arithmetic unit's time",
}
_WASTES = {
    studies.UNCOALESCED: "uncoalesced accesses",
    studies.BANK_CONFLICTS: "bank conflicts",
    studies.SPILLS: "local memory",
}
_LEAST_SHARE, _MOSTLY, _MOST_NAMED, _MOST_STUDIES = 0.05, 0.5, 3, 10
_SHORTEST_SAMPLED_NS = 400_000  # two periods of `nsys --metrics`


def of_rows(rows: list[Row]) -> list[Column]:
    """A column names the rows' sources if they differ."""
    cells = ["-" if row.of_limit is None else f"{row.of_limit:.0%} {row.limited_by}" for row in rows]
    sources = {row.limit_source for row in rows} - {None}
    found = [Column("of limit", cells)] if sources else []
    return [*found, Column("from", [row.limit_source or "-" for row in rows])] if len(sources) > 1 else found


def of_samples(rows: list[Row]) -> list[Column]:
    figures = {name: [getattr(row, f"{name}_percent") for row in rows] for name in ("bandwidth", "issue", "tensor")}
    return [
        Column(name, ["-" if value is None else f"{value:.0f}%" for value in values], is_optional=True)
        for name, values in figures.items()
        if any(value is not None for value in values)
    ]


def of_shapes(rows: list[Row]) -> list[Column]:
    def per_call(row: Row, total: int | None) -> float | None:
        return total and total / max(row.gpu_count or row.count, 1)

    counts, sizes = ([per_call(row, getattr(row, name)) for row in rows] for name in ("flops", "moved_bytes"))
    return [
        Column("FLOP/call", [flops(count).removesuffix("FLOP").replace(" ", "") if count else "-" for count in counts]),
        Column("bytes/call", [size(count) if count else "-" for count in sizes]),
    ]


def peaks(report: Report) -> list[Limit]:
    """Those that some figure rests on."""
    used = {limit for row in report.all_rows if row.limit_source == limits.WORK for limit in row.bounds or ()}
    return sorted(used, key=lambda limit: (limit.device.name, limit.name != MEMORY, limit.name))


def coverage(report: Report, kernels: list[Row]) -> dict[str, float]:
    """By source: the part of the GPU's time that has a figure. Each piece of work is in one of these rows."""
    found = collections.Counter[str]()
    for row in kernels:
        if row.limit_source:
            found[row.limit_source] += row.device_work_ns
    return {source: min(ns / report.device_ns, 1) for source, ns in found.most_common()} if report.device_ns else {}


def spelled(limit: Limit) -> str:
    peak = limit.device.peak(limit.name)
    return f"{size(peak)}/s" if limit.name == MEMORY else f"{flops(peak)}/s in {limit.name}"


def _on_sources(report: Report, kernels: list[Row], shown: list[Row]) -> Iterator[str]:
    if not any(row.limit_source for row in shown):
        return
    parts = [f"{share:.0%} from {_SOURCES[source]}" for source, share in coverage(report, kernels).items()]
    line = f"{' and '.join(parts).replace('%', '% of GPU time has a limit', 1)}." if parts else ""
    if used := peaks(report):
        line += f" Assumed peaks: {', '.join(dict.fromkeys(map(spelled, used)))}."
    yield line.strip()


def _listed(rows: list[Row], names: Mapping[str, str]) -> str:
    titles = list(dict.fromkeys(names.get(row.name, row.name) for row in rows))
    more = f" and {len(titles) - _MOST_NAMED} more" * (len(titles) > _MOST_NAMED)
    return ", ".join(titles[:_MOST_NAMED]) + more


def _verdict(kernel: Kernel, study: studies.Study) -> str:
    unit, (blocks, share, cause), device = study.busiest, kernel.occupancy, kernel.device
    takes, site = f"{study.busy[unit]:.0%} of {_UNITS[unit]}", study.lines.get(studies.STALLS)
    if wastes := study.wastes:
        code, site = next(iter(wastes)), study.lines.get(next(iter(wastes)))
        verdict = f"takes {takes}, but loses {wastes[code].saving:.0%} of its time to {_WASTES[code]}"
    elif limits.is_reached(unit, study.busy[unit]):
        return f"is at its limit, with {takes}."
    elif study.blocks < device.multiprocessors:
        verdict = f"has blocks for only {study.blocks:.0f} of {device.multiprocessors} multiprocessors"
    else:
        verdict = f"reaches only {takes}"
        if share < _MOSTLY and study.blocks > blocks * device.multiprocessors:
            verdict += f", with its occupancy held to {share:.0%} by its {cause}"
        verdict += f", and mostly waits for {study.waits_for}" * bool(study.waits_for)
    return f"{verdict} ({place_of(site)})." if site else f"{verdict}."


def on_studies(rows: list[Row], names: Mapping[str, str]) -> list[str]:
    """One sentence for each kernel that Nsight Compute has measured."""
    found = []
    for row in rows:
        own, name = row.studies or {}, names.get(row.name, row.name)
        for kernel in sorted(own, key=lambda kernel: -(row.kernels or {})[kernel].ns):
            title = f"{name}'s {kernel.name}" if len(row.kernels or ()) > 1 else name
            found.append(f"{title} {_verdict(kernel, own[kernel])}")
    return found[:_MOST_STUDIES]


def on_row(row: Row) -> list[str]:
    studied = on_studies([row], {})
    if row.limit_source == limits.STUDY or not (row.limit_source and row.limited_by):
        return studied
    unit = _UNITS.get(row.limited_by, f"the peak for {row.limited_by}")
    return [f"It reaches {row.of_limit:.0%} of {unit}, going by {_SOURCES[row.limit_source]}.", *studied]


def _is_library(row: Row) -> bool:
    kernels = row.kernels or {}
    return 2 * sum(usage.ns for each, usage in kernels.items() if units_of(each.mangled).is_matrix_kernel) > (
        row.gpu_ns or 0
    )


def _next_step(report: Report, large: list[Row]) -> Iterator[str]:
    """Only where the kernels are what matters."""
    formats, explained = {source.format for source in report.main_sources}, {each.name for each in report.findings}
    if formats != {"nsys"} or report.device_ns < _MOSTLY * report.whole_ns:
        return
    unclear = [
        row
        for row in large
        if row.kernels and not (row.studies or row.name in explained or _is_library(row))
        if row.limit_source != limits.WORK or not limits.is_at_limit(row)
    ]
    unmeasured = [row for row in unclear if row.of_limit is None and (row.gpu_mean_ns or 0) >= _SHORTEST_SAMPLED_NS]
    if unmeasured and not any(source.has_metrics for source in report.sources):
        yield "To see how far the kernels are from their limits, run `nvtxbridge nsys --metrics PROGRAM`."
    elif unclear:
        count = 1 + max(place for place, row in enumerate(large) if any(row is each for each in unclear))
        why = "what limits the costliest kernels"
        if any(row.limit_source == limits.SAMPLES and limits.is_at_limit(row) for row in unclear):
            why = "whether a busy unit does needless work, which samples cannot tell"
        yield f"To see {why}, run `nvtxbridge ncu --top {count} PROGRAM`."


def _on_unlike_studies(report: Report, kernels: list[Row], names: Mapping[str, str]) -> Iterator[str]:
    """A compiler that tunes its kernels may choose another variant in each run."""
    unused = set(report.names.studies) - {kernel.mangled for row in kernels for kernel in row.studies or ()}
    if rows := [row for row in kernels if unused and any(kernel.mangled in unused for kernel in row.kernels or ())]:
        yield f"Under ncu, {_listed(rows, names)} ran with another block, grid or code, so that study is left out."


def sentences(report: Report, kernels: list[Row], shown: list[Row], names: Mapping[str, str]) -> list[str]:
    """`kernels` has each piece of work once, costliest first."""
    listed = {row.name for row in shown}
    large = [row for row in kernels if row.name in listed and row.device_ns >= _LEAST_SHARE * report.device_ns > 0]
    advised = any(finding.code == "no-tensor-cores" for finding in report.findings)
    done = [
        row
        for row in large
        if row.limit_source == limits.WORK and limits.is_at_limit(row) and not (advised and row.products)
    ]
    at_limit = [f"At their limit, so that only less work would help: {_listed(done, names)}."] if done else []
    unlike = _on_unlike_studies(report, kernels, names)
    return [*at_limit, *unlike, *_on_sources(report, kernels, shown), *_next_step(report, large)]
