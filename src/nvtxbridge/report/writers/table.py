import html
import re
from collections.abc import Collection, Iterator
from typing import TextIO

from nvtxbridge import _display
from nvtxbridge._messages import printable
from nvtxbridge.report.model.keys import OUTSIDE, UNNAMED
from nvtxbridge.report.model.report import Report, Row
from nvtxbridge.report.model.summary import by_cost
from nvtxbridge.report.model.units import duration
from nvtxbridge.report.writers import columns, housekeeping, inside, rows, summary
from nvtxbridge.report.writers.columns import Column
from nvtxbridge.report.writers.text import GAP, Screen, width_of

_TERMINAL_ROWS = 25
_BALANCE_ROWS = 5
_NARROWEST_NAME = 24
_WIDEST_REMARK = 20  # beyond this, names get the room first


def _room(screen_width: int, others: list[Column], remarks: list[str]) -> int:
    widths = [max(map(width_of, [column.heading, *column.cells])) for column in others]
    widths += [min(max(map(width_of, remarks), default=0), _WIDEST_REMARK)] * any(remarks)
    return screen_width - sum(widths) - len(GAP) * len(widths)


def _clipped(remark: str, width: int) -> str:
    """A call site comes first in it, and is never cut."""
    site = re.match(r"(\S+:\d+( \+\d+)?)?", remark)
    width = max(width, (site.end() if site else 0) + len(_display.CUT))
    return remark if len(remark) <= width else remark[: width - len(_display.CUT)] + _display.CUT


def _print(
    screen: Screen, title: str, names: list[str], others: list[Column], remarks: Column, everyone: Collection[str]
) -> None:
    """Names are cut so that they still differ from `everyone`. If that is empty, they are not cut."""
    if screen.width:

        def cut_to(width: int) -> list[str]:
            short = _display.cut(names, everyone, width) if everyone else {}
            return [name if name.startswith("(") else short.get(name, name) for name in names]

        narrowest = max(map(width_of, cut_to(max(_NARROWEST_NAME, screen.width // 3))))
        while _room(screen.width, others, remarks.cells) < narrowest and any(column.is_optional for column in others):
            others.remove([column for column in others if column.is_optional][-1])
        names = cut_to(max(_room(screen.width, others, remarks.cells), narrowest))
        left = max(_room(screen.width, others, []) - max(map(width_of, names)) - len(GAP), _WIDEST_REMARK // 2)
        remarks = remarks._replace(cells=[_clipped(cell, left) for cell in remarks.cells])
    shown = [Column(title, names), *others, *[remarks] * any(remarks.cells)]
    screen.table(
        [column.heading for column in shown], [column.cells for column in shown], (0, 1, *[-1] * any(remarks.cells))
    )


def _figures(report: Report, chosen: list[Row], sort: str | None = None) -> list[Column]:
    kinds = Column("kind", [report.shown_kind(row.key) for row in chosen])
    return [kinds, *columns.of_parts(chosen), *columns.of_layout(report.layout, chosen, sort)]


def _remarks(chosen: list[Row]) -> Column:
    return Column("where", list(map(columns.remark, chosen)))


def _print_balance(
    screen: Screen, chosen: list[Row], names: dict[str, str], limit: int, everyone: Collection[str]
) -> None:
    uneven = rows.select([row for row in chosen if row.rank_max_ns], "imbalance", limit)
    if uneven:
        causes = [
            f"{row.balance.cause(row.rank_counts)} calls" if row.balance and row.balance.is_uneven else ""
            for row in uneven
        ]
        others = [Column("kind", [row.kind for row in uneven]), *columns.of_layout("ranks", uneven)]
        screen.blank_line()
        _print(screen, "per rank", [names[row.name] for row in uneven], others, Column("which has", causes), everyone)


def _rest(hidden: list[Row], report: Report) -> str:
    clock, own = ("GPU", "gpu_self_ns") if report.has_gpu_times else ("self", "self_ns")
    # A kernel without a range is also in the self time of the range around it.
    around = {row.name for row in hidden if row.kind not in UNNAMED}
    ns = sum(
        getattr(row, own) or 0
        for row in hidden
        if row.kind not in UNNAMED or (row.inside or OUTSIDE.name) not in around
    )
    return f"{len(hidden)} more rows, with {duration(ns)} of {clock} time, are not shown; --top N shows more."


def _listed(report: Report, has_regions: bool = True) -> list[Row]:
    """A kernel range inside another has its GPU time in its own row alone. Host times have the column `self`. A
    kernel that goes by its symbol says which range it is in, as under a region."""
    return [
        row.without_inner_kernels(host=False, symbols=not has_regions) if report.has_gpu_times else row
        for row in report.all_rows
    ]


def _hints(report: Report, chosen: list[Row], dropped: list[str], is_grouped: bool) -> Iterator[str]:
    yield from summary.on_dropped(dropped)
    if is_grouped:
        yield "Kokkos' housekeeping is grouped; --filter Kokkos:: lists it."
    around_others = {row.key for row in report.rows if row.inner_kernels and row.inner_kernels.device_ns}
    if any(row.key in around_others for row in chosen):
        yield "A kernel's GPU time leaves out the kernels that are marked inside it; --format tree includes them."
    if any(row.site_count > 1 for row in chosen):
        yield "+N counts a name's further call sites; --by line lists them."


def write(
    report: Report,
    out: TextIO,
    full_names: bool = False,
    sort: str | None = None,
    top: int | None = None,
    filter: str | None = None,
    kinds: Collection[str] | None = None,
) -> None:
    screen = Screen(out)
    matches = rows.select(_listed(report, not kinds or "region" in kinds), filter=filter, kinds=kinds)
    is_asked_for = full_names or filter or kinds or report.by != "name"
    every = rows.select(sorted(matches if is_asked_for else housekeeping.grouped(matches), key=by_cost), sort)
    chosen = rows.select(every, top=_TERMINAL_ROWS if top is None and screen.is_terminal else top)
    names, dropped = _display.shown(row.name for row in every)
    if full_names:
        names, dropped = {row.name: row.full_name for row in every}, []
    everyone = () if full_names else names.values()
    if opening := list(summary.opening(report, names)):
        screen.sentences(opening)
        screen.blank_line()
    if chosen:
        titles = [names[row.name] for row in chosen]
        _print(screen, "name", titles, _figures(report, chosen, sort), _remarks(chosen), everyone)
    elif report.all_rows or not report.measured_regions:
        screen.sentences(["No range matches." if report.all_rows else "No ranges."])
    if hidden := every[len(chosen) :]:
        screen.sentences([_rest(hidden, report)], "dim")
    _print_balance(screen, every, names, len(chosen) if sort == "imbalance" else _BALANCE_ROWS, everyone)
    notes = inside.write(screen, report, names, top, filter, kinds)
    screen.paragraph(list(summary.found(report, names)))
    screen.paragraph(
        [*summary.closing(report), *notes, *_hints(report, chosen, dropped, len(every) < len(matches))], "dim"
    )


def as_html(report: Report) -> str:
    """For a notebook. The class keeps MathJax from reading a name's dollar signs."""
    chosen = sorted(_listed(report), key=by_cost)
    shown = [Column("name", [row.name for row in chosen]), *_figures(report, chosen), _remarks(chosen)]
    sides = ["left", "left", *["right"] * (len(shown) - 3), "left"]

    def line(tag: str, cells: tuple[str, ...]) -> str:
        escaped = (html.escape(printable(cell)) for cell in cells)
        return "".join(
            f'<{tag} style="text-align:{side}">{cell}</{tag}>' for side, cell in zip(sides, escaped, strict=True)
        )

    headings, *lines = zip(*([column.heading, *column.cells] for column in shown), strict=True)
    table = "".join(f"<tr>{cells}</tr>" for cells in (line("th", headings), *(line("td", cells) for cells in lines)))
    notes = "".join(f"<p>{html.escape(printable(note))}</p>" for note in summary.everything(report))
    return f'<div class="tex2jax_ignore mathjax_ignore"><table>{table}</table>{notes}</div>'
