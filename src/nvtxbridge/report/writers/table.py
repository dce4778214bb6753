from collections.abc import Collection, Iterator
from typing import TextIO

from nvtxbridge import _display
from nvtxbridge._messages import printable
from nvtxbridge.report.model import instances
from nvtxbridge.report.model.keys import OUTSIDE, UNNAMED
from nvtxbridge.report.model.report import Report, Row
from nvtxbridge.report.model.summary import by_cost
from nvtxbridge.report.model.units import duration
from nvtxbridge.report.writers import columns, first_screen, housekeeping, inside, limits, ranks, rows, summary
from nvtxbridge.report.writers.columns import Column
from nvtxbridge.report.writers.fitting import BALANCE_ROWS, print_balance, print_table
from nvtxbridge.report.writers.step_rows import kernels_of
from nvtxbridge.report.writers.text import Screen

_TERMINAL_ROWS, _MOST_GPU_KERNELS = 25, 10
_BESIDE_SHAPES = ("kind", "per step", "count", "total", "gpu")


def _figures(report: Report, chosen: list[Row], sort: str | None = None) -> list[Column]:
    kinds = Column("kind", [report.shown_kind(row.key) for row in chosen])
    per_step = [columns.per_step(chosen)] if report.loop else []
    figures = [kinds, *columns.of_parts(chosen), *per_step, *columns.of_layout(report.layout, chosen, sort)]
    if report.by == "shape":
        times = [column for column in figures if sort or column.heading in _BESIDE_SHAPES]
        figures = [*times, *limits.of_shapes(chosen)]
    return [*figures, *limits.of_rows(chosen), *limits.of_samples(chosen)]


def _remarks(chosen: list[Row]) -> Column:
    if any("shape" in row.part for row in chosen):
        return Column("shape", [row.part.get("shape") or "" for row in chosen])
    return Column("where", list(map(columns.remark, chosen)))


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
    yield from summary.on_sites(chosen)


def _write_gpu_kernels(screen: Screen, chosen: list[Row], names: dict[str, str]) -> None:
    found = sorted(((*entry, row) for row in chosen for entry in row.gpu_kernels), key=lambda entry: -entry[1].ns)
    if shown := found[:_MOST_GPU_KERNELS]:
        titles, runs, around = zip(*shown, strict=True)
        figures = [
            Column("runs", [f"{each.times:,}" for each in runs]),
            Column("gpu", [duration(each.ns) for each in runs]),
        ]
        screen.blank_line()
        ranges = Column("in", [names[row.name] for row in around])
        print_table(screen, "GPU kernel", list(titles), figures, ranges, titles, has_kinds=False)
    if hidden := found[_MOST_GPU_KERNELS:]:
        screen.sentences([f"{len(hidden)} more GPU kernels are in the JSON and on the page."], "dim")


def write(
    report: Report,
    out: TextIO,
    full_names: bool = False,
    sort: str | None = None,
    top: int | None = None,
    filter: str | None = None,
    kinds: Collection[str] | None = None,
) -> None:
    screen, report = Screen(out), instances.split(report)
    if report.by == "module":
        return first_screen.write_modules(screen, report, top, filter)
    if report.loop and not (full_names or filter or kinds or sort or report.by != "name"):
        return first_screen.write(screen, report, top)
    matches = rows.select(_listed(report, not kinds or "region" in kinds), filter=filter, kinds=kinds)
    if report.by == "shape" and not kinds:
        matches = [row for row in matches if row.part["shape"] or row.kind not in ("region", "section")]
    is_asked_for = full_names or filter or kinds or report.by != "name"
    every = rows.select(sorted(matches if is_asked_for else housekeeping.grouped(matches), key=by_cost), sort)
    chosen = rows.select(every, top=_TERMINAL_ROWS if top is None and screen.is_terminal else top)
    names, dropped = _display.shown(row.name for row in every)
    if full_names:
        names, dropped = {row.name: row.full_name for row in every}, []
    everyone = () if full_names else names.values()
    first_screen.write_opening(screen, report, names)
    if chosen:
        titles = [names[row.name] for row in chosen]
        figures, remarks = _figures(report, chosen, sort), _remarks(chosen)
        print_table(screen, "name", titles, figures, remarks, everyone, cuts_remarks=report.by != "shape")
    elif report.all_rows or not report.measured_regions:
        nothing = (
            "No range in these steps matches; --steps all has the whole run." if report.loop else "No range matches."
        )
        screen.sentences([nothing if report.all_rows else "No ranges."])
    if hidden := every[len(chosen) :]:
        screen.sentences([_rest(hidden, report)], "dim")
    screen.paragraph(limits.on_studies(chosen, names))
    if filter:
        _write_gpu_kernels(screen, chosen, names)
    if not (filter or kinds):
        ranks.write_collectives(screen, report, top)
        ranks.write_ranks(screen, report)
    print_balance(screen, every, names, len(chosen) if sort == "imbalance" else BALANCE_ROWS, everyone)
    notes = inside.write(screen, report, names, top, filter, kinds)
    on_limits = limits.sentences(report, kernels_of(report), chosen, names) if report.has_gpu_times else []
    screen.paragraph(
        [*on_limits, *summary.closing(report), *notes, *_hints(report, chosen, dropped, len(every) < len(matches))],
        "dim",
    )


def as_html(report: Report) -> str:
    """For a notebook. The class keeps MathJax from reading a name's dollar signs."""
    import html  # late: it is slow to import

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
