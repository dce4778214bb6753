"""The page's data. Its parts refer to a name by its place in `names`."""

import collections
import math
import operator
import os
from collections.abc import Iterable
from typing import Any

from nvtxbridge import _display
from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge._messages import printable
from nvtxbridge.report.model.histogram import Histogram
from nvtxbridge.report.model.keys import SYMBOL, UNNAMED, Key, place_of
from nvtxbridge.report.model.measures import MEASURES, Row
from nvtxbridge.report.model.process import Memory
from nvtxbridge.report.model.report import Node, Report
from nvtxbridge.report.model.summary import by_cost, regrouped
from nvtxbridge.report.trace.tables import Trace
from nvtxbridge.report.writers import columns, housekeeping, limits, summary
from nvtxbridge.report.writers.html import commands, launches, over_time, source_text
from nvtxbridge.report.writers.step_rows import kernels_of

_COSTLIEST = 8
_MOST_CHARTED = 2000
_MOST_BARS = 32
_MOST_HOLDERS = 10


def _title(report: Report) -> str:
    programs = ", ".join(sorted({source.program or os.path.basename(source.file) for source in report.sources})[:3])
    outermost = [path.site.file for path in report.paths if path.site and path.site.function == "<module>"]
    return f"{programs} {os.path.basename(outermost[0])}" if outermost and programs.startswith("python") else programs


def _without_figures(report: Report, rows: list[Row], nodes: list[tuple[int, Node]]) -> list[Row]:
    """The names that are only in the tree, or only hold device regions."""
    known = {row.key for row in rows}
    keys = [*(node.key for _, node in nodes), *(region.kernel for region in report.device_regions)]
    return [Row(name=key.name, kind=key.kind) for key in dict.fromkeys(keys) if key not in known]


def _share_title(report: Report) -> str:
    return "Of GPU time" if report.layout == "ncu" else "Of wall time"


def _figures(report: Report, rows: list[Row]) -> list[dict[str, Any]]:
    """The count and the share come first, and then those of one clock together."""
    titles = {"count": "Count", "share": _share_title(report)} | (
        {"device_ns": "GPU time"} if report.has_gpu_times else {}
    )
    for clock in ("GPU", "Host", ""):
        for field, measure in MEASURES.items():
            if measure.title and measure.title.startswith(clock):
                titles.setdefault(field, measure.title)
    found = []
    for field, title in titles.items():
        values, unit = list(map(operator.attrgetter(field), rows)), MEASURES[field].unit if field in MEASURES else "ns"
        if any(values) or field in ("count", "device_ns") or (unit == "rank" and 0 in values):
            found.append({"field": field, "title": title, "unit": unit, "values": values})
    return found


def _distribution(durations: Histogram | None) -> dict[str, Any] | None:
    """Bar number n begins at 2 ** (n / steps) ns."""
    buckets = [(math.log2(max(ns, 1)), count) for ns, count in (durations.buckets() if durations else ()) if count]
    if sum(count for _, count in buckets) < 2:
        return None
    steps = 8.0
    while (buckets[-1][0] - buckets[0][0]) * steps >= _MOST_BARS - 1:
        steps /= 2
    bars: dict[int, int] = collections.Counter()
    for power, count in buckets:
        bars[math.floor(power * steps)] += count
    return {"steps": steps, "first": min(bars), "counts": [bars[bar] for bar in range(min(bars), max(bars) + 1)]}


def _costliest(rows: list[Row], places: dict[Key, int]) -> list[dict[str, Any]]:
    """Kokkos' housekeeping comes last, as one row that has no place among the names."""
    own = (row.without_inner_kernels() for row in rows if row.kind in (*KERNEL_KINDS, SYMBOL))
    kernels = housekeeping.grouped([row for row in own if row.cost_ns])
    chosen = sorted(sorted(kernels, key=by_cost)[:_COSTLIEST], key=lambda row: row.key not in places)
    return [{"place": places.get(row.key), "name": row.name, "ns": row.cost_ns, "share": row.share} for row in chosen]


def _findings(report: Report, rows: list[Row]) -> list[dict[str, Any]]:
    places = {row.name: place for place, row in reversed(list(enumerate(rows)))}
    return [
        finding._asdict()
        | {"place": places.get(finding.name), "name": printable(finding.name), "text": printable(finding.text)}
        for finding in report.findings
    ]


def _balance(report: Report) -> dict[str, Any] | None:
    if not (balance := report.kernel_balance):
        return None
    clock, values = balance.clock, list(balance.by_rank.values())
    if [each.rank for each in report.rank_steps] == report.ranks:
        clock, values = "host", [round(each.work_ns * each.steps.counted) for each in report.rank_steps]
    return {"text": printable(" ".join(summary.on_ranks(report))), "clock": clock, "values": values}


def _memory(memory: Memory) -> dict[str, Any]:
    holders = [entry for entry in memory.labels if entry.at_peak_bytes][:_MOST_HOLDERS]
    return {
        "text": printable(summary.on_memory(memory)),
        "peak": memory.peak_bytes,
        "holders": [
            [printable(entry.label), entry.at_peak_bytes, entry.site and printable(place_of(entry.site))]
            for entry in holders
        ],
    }


def _tree(nodes: list[tuple[int, Node]], places: dict[Key, int]) -> list[list[int]]:
    """Depth first."""
    found = []
    for depth, node in nodes:
        runs = node.gpu_count or 0
        count = runs or node.count if node.key.kind in UNNAMED else node.count
        kernels_ns = (node.gpu_ns or 0) - (node.collective_ns or 0)
        found.append([depth, places[node.key], count, runs, node.extent_ns, node.device_work_ns, kernels_ns])
    return found


def _details(report: Report, rows: list[Row], places: dict[Key, int], with_source: bool) -> dict[int, dict[str, Any]]:
    """What only some names have."""
    details: dict[int, dict[str, Any]] = collections.defaultdict(dict)
    for place, (row, launched) in enumerate(zip(rows, launches.of(report, rows), strict=True)):
        if launched:
            details[place] |= launched
        if (full_name := row.full_name) != row.name:
            details[place]["full"] = printable(full_name)
        if row.limit_source or row.studies:
            details[place]["limit"] = printable(" ".join(limits.on_row(row)))
        if row.balance and row.rank_max_ns:
            details[place]["ranks"] = {"clock": row.balance.clock, "values": list(row.balance.by_rank.values())}
        if place < _MOST_CHARTED:
            spreads = {"host": _distribution(row.durations), "gpu": _distribution(row.gpu_durations)}
            details[place]["spread"] = {clock: spread for clock, spread in spreads.items() if spread}
    for region in report.device_regions:
        figures = (region.count, region.cycles, region.share, region.instruction_share, region.stall_share)
        entry = [len(region.path) - 1, printable(region.name), *figures]
        details[places[region.kernel]].setdefault("regions", []).append(entry)
    for line in report.kernel_lines:
        where = printable(place_of(line.site)) if line.site.file else "(no line)"
        entry = [where, printable(line.text) * with_source, line.instruction_share, line.stall_share, line.stall_reason]
        details[places[line.kernel]].setdefault("inside", []).append(entry)
    return details


def of(report: Report, traces: Iterable[Trace], with_source: bool) -> dict[str, Any]:
    with_figures, nodes = regrouped(report, "name"), list(report.walk())
    rows = [*with_figures, *_without_figures(report, with_figures, nodes)]
    places = {row.key: place for place, row in enumerate(rows)}
    shown, dropped = _display.shown(row.name for row in rows)
    notes = [
        *(limits.sentences(report, kernels_of(report), with_figures, shown) if report.has_gpu_times else ()),
        *summary.on_coverage(report),
        *summary.on_helpers(report),
        *report.notes,
        *report.instruction_counters.notes,
    ]
    if any((row.share or 0) > 1.005 for row in rows):
        notes.append("A name takes more than all of the wall time if it runs on several threads or streams at once.")
    return {
        "title": printable(_title(report)),
        "processes": len(report.sources),
        "opening": list(map(printable, summary.opening(report, shown))),
        "shares": summary.host_shares(report) if report.wall_ns and report.whole_ns else {},
        "losses": list(map(printable, report.losses)),
        "notes": [printable(note) for note in (*notes, *summary.on_dropped(dropped)) if note not in report.losses],
        "findings": _findings(report, rows),
        "costliest": _costliest(rows, places),
        "launches": [place for key, place in places.items() if report.shown_kind(key) != key.kind],
        "kernel_kinds": [*KERNEL_KINDS, SYMBOL],
        "names": [
            [
                printable(row.name),
                printable(shown[row.name]) if shown[row.name] != row.name else None,
                row.kind,
                printable(columns.remark(row)),
                options,
            ]
            for row, options in zip(rows, commands.ncu_options(report, rows), strict=True)
        ],
        "figures": _figures(report, rows),
        "with_figures": len(with_figures),
        "share_title": _share_title(report),
        "details": _details(report, rows, places, with_source),
        "charted": _MOST_CHARTED,
        "tree": _tree(nodes, places),
        "source": source_text.of(report, rows, places, with_source),
        "ranks": report.ranks,
        "balance": _balance(report),
        "memory": list(map(_memory, report.memory)),
        "counters": list(map(printable, summary.on_counters(report))),
        "over_time": over_time.of(report, traces, dict(list(places.items())[:_MOST_CHARTED])),
    }
