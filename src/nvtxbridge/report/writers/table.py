import html
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from nvtxbridge._messages import printable
from nvtxbridge.report.model.report import Report, Row
from nvtxbridge.report.model.process import OUTSIDE
from nvtxbridge.report.writers import rows, text
from nvtxbridge.report.writers.text import duration

Column = Callable[[Row], str]


def _metric(name: str) -> Column:
    return lambda row: f"{row.metrics[name]:.1f}%" if name in row.metrics else "-"


def _time(name: str) -> Column:
    return lambda row: "-" if row.kind == "mark" else duration(getattr(row, name))


def _gpu_mean(row: Row) -> str:
    return duration(row.gpu_ns / row.count if row.gpu_ns and row.count and row.kind != OUTSIDE.kind else None)


def _columns(report: Report) -> dict[str, Column]:
    if not report.has_gpu_times:
        times = {heading: _time(f"{heading}_ns") for heading in ("total", "self", "mean", "min", "max")}
        return {"count": lambda row: str(row.count), **times}
    if report.has_host_times:
        on_gpu = {"gpu": _time("gpu_ns"), "gpu/call": _gpu_mean, "copies": _time("gpu_copy_ns")}
        return {"count": lambda row: str(row.count), **on_gpu, "host": _time("total_ns"), "self": _time("self_ns")}
    metrics = {name: _metric(f"{name}_percent") for name in ("compute", "memory", "occupancy")}
    return {"kernels": lambda row: str(row.count), "gpu": _time("gpu_ns"), "mean": _gpu_mean, **metrics}


def _lines(report: Report, chosen: list[Row], full_names: bool) -> list[list[str]]:
    columns = _columns(report)
    lines = [
        [row.full_name if full_names else row.name, row.kind, *(cell(row) for cell in columns.values())]
        for row in chosen
    ]
    return [["name", "kind", *columns], *lines]


def _balance_lines(chosen: list[Row]) -> Iterator[list[str]]:
    for row in chosen:
        if (balance := row.balance) and balance.max_ns:
            times = map(duration, (balance.min_ns, balance.mean_ns, balance.max_ns))
            yield [
                row.name,
                row.kind,
                balance.clock,
                *times,
                text.percent(balance.imbalance),
                str(balance.slowest_rank),
            ]


def summary(report: Report) -> Iterator[str]:
    if report.named_share is not None:
        yield f"{text.percent(report.named_share)} of the GPU's time is inside a range."
    if balance := report.kernel_balance:
        yield (
            f"Slowest of {len(report.ranks)} ranks: rank {balance.slowest_rank}, with {duration(balance.max_ns)} "
            f"of work against a mean of {duration(balance.mean_ns)}."
        )
    for name, counter in report.counters.items():
        peak = text.size(counter.max) if name.startswith("memory ") else f"{counter.max:g}"
        yield f"{name}: at most {peak} in {counter.samples} samples."
    yield from report.notes


def write(report: Report, out: TextIO, full_names: bool = False, **selection: Any) -> None:
    console = text.console_on(out)
    chosen = rows.select(report, **selection)
    headings, *lines = _lines(report, chosen, full_names)
    if lines:
        text.print_table(console, headings, lines)
    else:
        console.print("No range matches." if report.rows else "No ranges.")
    if balance := list(_balance_lines(chosen)):
        console.print()
        text.print_table(console, ["per rank", "kind", "clock", "min", "mean", "max", "imbalance", "slowest"], balance)
    hidden = len(report.rows) - len(chosen)
    text.print_notes(console, [f"{hidden} more rows are not shown."] * bool(hidden and chosen) + list(summary(report)))


def as_html(report: Report) -> str:
    """For a notebook. The class keeps MathJax from reading a name's dollar signs."""

    def line(tag: str, cells: list[str]) -> str:
        sides = ["left", "left", *["right"] * (len(cells) - 2)]
        escaped = (html.escape(printable(cell)) for cell in cells)
        return "".join(
            f'<{tag} style="text-align:{side}">{cell}</{tag}>' for side, cell in zip(sides, escaped, strict=True)
        )

    headings, *lines = _lines(report, report.rows, full_names=False)
    table = "".join(f"<tr>{cells}</tr>" for cells in (line("th", headings), *(line("td", cells) for cells in lines)))
    notes = "".join(f"<p>{html.escape(printable(note))}</p>" for note in summary(report))
    return f'<div class="tex2jax_ignore mathjax_ignore"><table>{table}</table>{notes}</div>'
