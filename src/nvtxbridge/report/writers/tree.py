from typing import TextIO

from nvtxbridge.report.model.report import Report
from nvtxbridge.report.writers import table, text
from nvtxbridge.report.writers.text import duration

_DEEPEST_INDENT = 20


def write(report: Report, out: TextIO, full_names: bool = False) -> None:
    names = {(row.name, row.kind): row.full_name for row in report.rows} if full_names else {}
    on_host, on_gpu = report.has_host_times, report.has_gpu_times
    all_gpu = report.device_ns
    lines = []
    for depth, node in report.walk():
        name = "  " * min(depth, _DEEPEST_INDENT) + names.get(node.key, node.key.name)
        cells = [name, node.key.kind, str(node.count) if node.count else "open"]
        if on_host:
            cells += [duration(node.extent_ns if node.total_ns is not None else None), duration(node.self_ns)]
        if on_gpu:
            cells.append(duration(node.device_ns))
        part, whole = (node.device_ns, all_gpu) if on_gpu else (node.extent_ns, report.tree.extent_ns)
        lines.append([*cells, text.percent(part / whole if whole else None)])
    console = text.console_on(out)
    headings = ["name", "kind", "count", *["total", "self"] * on_host, *["gpu"] * on_gpu, "share"]
    text.print_table(console, headings, lines)
    text.print_notes(console, list(table.summary(report)))
