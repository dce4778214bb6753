"""The page's data. Its parts refer to a name by its place in `names`."""

import collections
import math
import os
from collections.abc import Iterable
from typing import Any

from nvtxbridge import _display
from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge._messages import printable
from nvtxbridge.report.model import instances
from nvtxbridge.report.model.histogram import Histogram
from nvtxbridge.report.model.keys import SYMBOL, UNNAMED, Key, place_of
from nvtxbridge.report.model.measures import Row
from nvtxbridge.report.model.process import Memory
from nvtxbridge.report.model.report import Node, Report
from nvtxbridge.report.model.summary import regrouped
from nvtxbridge.report.trace.tables import Trace
from nvtxbridge.report.writers import columns, limits, summary
from nvtxbridge.report.writers.html import commands, course, figures, launches, over_time, roofline, source_text
from nvtxbridge.report.writers.html.costliest import Costliest, is_copy
from nvtxbridge.report.writers.html.diagnosis import Diagnosis
from nvtxbridge.report.writers.html.job import Job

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


def _details(
    report: Report, split: Report, rows: list[Row], places: dict[Key, int], job: Job, with_source: bool
) -> dict[int, dict[str, Any]]:
    """What only some names have."""
    details: dict[int, dict[str, Any]] = collections.defaultdict(dict)
    for place, (row, launched) in enumerate(zip(rows, launches.of(report, split, rows), strict=True)):
        if launched:
            details[place] |= launched
        if (full_name := row.full_name) != row.name:
            details[place]["full"] = printable(full_name)
        if row.limit_source or row.studies:
            details[place]["limit"] = printable(" ".join(limits.on_row(row)))
        if place < _MOST_CHARTED:
            if row.balance and row.rank_max_ns:
                details[place]["ranks"] = job.bars(row.balance)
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


def _notes(report: Report, costliest: Costliest, rows: list[Row], shown: _display.Shown) -> list[str]:
    notes = [
        *(limits.sentences(report, costliest.rows, costliest.rows, shown.names) if report.has_gpu_times else ()),
        *summary.on_coverage(report),
        *summary.on_helpers(report),
        *report.notes,
        *report.instruction_counters.notes,
    ]
    if any((row.share or 0) > 1.005 for row in rows):
        notes.append("A name takes more than all of the wall time if it runs on several threads or streams at once.")
    return [printable(note) for note in (*notes, *summary.on_dropped(shown.dropped)) if note not in report.losses]


def _names(report: Report, rows: list[Row], shown: dict[str, str]) -> list[list[str | None]]:
    return [
        [
            printable(row.name),
            printable(shown[row.name]) if shown[row.name] != row.name else None,
            row.kind,
            printable(columns.remark(row)),
            options,
        ]
        for row, options in zip(rows, commands.ncu_options(report, rows), strict=True)
    ]


def of(report: Report, traces: Iterable[Trace], with_source: bool) -> dict[str, Any]:
    with_figures, nodes, split = regrouped(report, "name"), list(report.walk()), instances.split(report)
    rows = [*with_figures, *_without_figures(report, with_figures, nodes)]
    places = {row.key: place for place, row in enumerate(rows)}
    shown = _display.shown(row.name for row in (*rows, *split.rows))
    costliest, cited = Costliest(split, places, shown.names), source_text.Citations()
    diagnosis = Diagnosis(report, costliest, cited, shown.names)
    job = Job(report, costliest.rows, diagnosis)
    charted = dict(list(places.items())[:_MOST_CHARTED])
    copying = {row.key for row in rows if row.gpu_copy_ns and (is_copy(row) or not row.gpu_ns)}
    data = {
        "title": printable(_title(report)),
        "processes": len(report.sources),
        "losses": list(map(printable, report.losses)),
        "notes": _notes(report, costliest, rows, shown),
        **diagnosis.as_data(),
        "course": course.of(report, diagnosis),
        "job": job.as_data(),
        **costliest.as_data(),
        "roofline": roofline.of(costliest, with_figures),
        "launches": [place for key, place in places.items() if report.shown_kind(key) != key.kind],
        "copying": sorted(places[key] for key in copying),
        "kernel_kinds": [*KERNEL_KINDS, SYMBOL],
        "names": _names(report, rows, shown.names),
        "figures": figures.of(report, rows, job),
        "with_figures": len(with_figures),
        "details": _details(report, split, rows, places, job, with_source),
        "charted": _MOST_CHARTED,
        "tree": _tree(nodes, places),
        "memory": list(map(_memory, report.memory)),
        "counters": list(map(printable, summary.on_counters(report))),
        "over_time": over_time.of(report, traces, charted, copying),
    }
    return data | {"source": source_text.of(report, rows, places, cited, with_source)}  # once all lines are cited
