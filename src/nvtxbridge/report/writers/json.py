import collections
import json
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from nvtxbridge.report.model import gpus, instances
from nvtxbridge.report.model.inside import DeviceRegion, KernelLine
from nvtxbridge.report.model.keys import Context, Site
from nvtxbridge.report.model.process import Allocations, Memory
from nvtxbridge.report.model.report import Report, Row
from nvtxbridge.report.model.summary import add_steady_rows
from nvtxbridge.report.writers import inside, limits, ranks, rows, step_rows, steps

VERSION = 1


def _lines(sites: Iterable[Site]) -> list[dict[str, Any]]:
    return [site._asdict() for site in sites]


def _context(site: Site | None) -> dict[str, Any]:
    context = site.context if site else Context()
    optional = {"through": _lines(context.through), "fused": _lines(context.fused)}
    return {"callers": _lines(context.callers)} | {field: value for field, value in optional.items() if value}


def _row(row: Row) -> dict[str, Any]:
    fields = rows.fields(row)
    if "line" in row.part:
        fields |= _context(row.site)
    if row.modules:
        fields["modules"] = list(row.modules)
    if row.symbols:
        fields["gpu_kernels"] = [{"name": name, "count": times, "gpu_ns": ns} for name, (times, ns) in row.gpu_kernels]
    return fields


def _ranges(report: Report, selection: dict[str, Any]) -> Iterator[dict[str, Any]]:
    of_labels = collections.defaultdict(list)
    if selection.get("filter"):
        instances.note_names(report)
    if (split := instances.split(report)) is not report:
        split.steady = report.steady and instances.split(report.steady)
        add_steady_rows(split)
        for row in split.rows:
            of_labels[row.instance_of, row.kind, tuple(row.part.values())].append(row)
    for row in rows.select(report.rows, **selection):
        fields = _row(row)
        if of_labels and len(own := of_labels[row.name, row.kind, tuple(row.part.values())]) > 1:
            fields["instances"] = [_row(each) | (each.site._asdict() if each.site else {}) for each in own]
        yield fields


def _unnamed(chosen: list[Row]) -> list[dict[str, Any]]:
    return [_row(row) | {"inside": row.inside} for row in chosen]


def _largest(labels: list[Allocations], figure: str, field: str) -> list[dict[str, Any]]:
    ordered = sorted((entry for entry in labels if getattr(entry, figure)), key=lambda entry: -getattr(entry, figure))
    return [
        {"label": entry.label, field: getattr(entry, figure), **(entry.site._asdict() if entry.site else {})}
        for entry in ordered
    ]


def _memory(memory: Memory) -> dict[str, Any]:
    return {
        "space": memory.space,
        "peak_bytes": memory.peak_bytes,
        "rank": memory.rank,
        "at_peak": _largest(memory.labels, "at_peak_bytes", "bytes"),
        "leaked": _largest(memory.labels, "leaked_bytes", "bytes"),
        "allocations": _largest(memory.labels, "times", "count"),
    }


def _where_recorded(report: Report) -> dict[str, Any]:
    slowest = report.slowest
    found = {
        "wall_ns": report.wall_ns,
        "unmarked_ns": report.unmarked_ns,
        "gpu_busy_ns": max(slowest.gpu_busy_ns.values(), default=None) if slowest else None,
        "gpus": [
            {"name": title, "busy_ns": gpu.busy_ns, "wall_ns": gpu.wall_ns}
            for title, gpu in zip(gpus.titles(report.gpus), report.gpus, strict=True)
        ]
        or None,
        "mpi_ns": slowest.mpi_ns if slowest else None,
        "memory": list(map(_memory, report.memory)) or None,
    }
    return {field: value for field, value in found.items() if value is not None}


def _device_region(region: DeviceRegion) -> dict[str, Any]:
    fields = {"kernel": region.kernel.name, "name": region.name, "inside": list(region.path[:-1])}
    fields |= {field: getattr(region, field) for field in ("count", "cycles", "share")}
    extras = ("instruction_share", "stall_share") if region.count is None else ("every",)
    return fields | {field: getattr(region, field) for field in extras} | (region.site._asdict() if region.site else {})


def _kernel_line(line: KernelLine) -> dict[str, Any]:
    fields = line._asdict() | {"kernel": line.kernel.name, "file": line.site.file, "line": line.site.line}
    del fields["site"]
    return fields


def _inside_kernels(report: Report, selection: dict[str, Any]) -> dict[str, Any]:
    choice = (selection.get("filter"), selection.get("kinds"))
    kernel_lines = inside.selected(report.kernel_lines, *choice)
    found = {
        "device_regions": list(map(_device_region, inside.selected(report.device_regions, *choice))),
        "kernel_lines": list(map(_kernel_line, kernel_lines)),
    }
    labels = {line.kernel for line in kernel_lines}
    found["kernel_instances"] = [
        {"kernel": label.name, "name": key.name, "kernel_lines": list(map(_kernel_line, lines))}
        | {"device_regions": list(map(_device_region, regions))}
        for label, own in inside.instances(report).items()
        if label in labels
        for key, (lines, regions) in own.items()
    ]
    return {field: value for field, value in found.items() if value}


def _limits(report: Report) -> dict[str, Any]:
    if not any(row.limit_source for row in report.all_rows):
        return {}
    peaks = [{"gpu": gpu.name, "limit": name, "per_second": gpu.peak(name)} for gpu, name in limits.peaks(report)]
    return {"peaks": peaks, "limit_coverage": limits.coverage(report, step_rows.kernels_of(report))}


def document(report: Report, **selection: Any) -> dict[str, Any]:
    return {
        "version": VERSION,
        "ranges": list(_ranges(report, selection)),
        "kernels": _unnamed(rows.select(report.kernels, **selection)),
        "transfers": _unnamed(rows.select(report.transfers, **selection)),
        "counters": [{"name": name, **counter._asdict()} for name, counter in report.counters.items()],
        "steps": steps.as_data(loop) if (loop := (report.steady or report).loop) else None,
        "named_share": report.named_share,
        **_where_recorded(report),
        **_limits(report),
        **_inside_kernels(report, selection),
        "ranks": report.ranks,
        "missing_ranks": report.missing_ranks,
        "slowest_rank": report.slowest_rank,
        **ranks.as_data(report),
        "metadata": report.metadata,
        "findings": [finding._asdict() for finding in report.findings],
        "notes": [*report.notes, *report.instruction_counters.notes],
        "losses": report.losses,
    }


def write(report: Report, out: TextIO, **selection: Any) -> None:
    json.dump(document(report, **selection), out, indent=1)
    out.write("\n")
