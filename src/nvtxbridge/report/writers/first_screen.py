"""The first screen of a program with a loop: a step's parts, what to fix, and its costliest kernels and regions."""

import re
from collections.abc import Mapping

from nvtxbridge import _display
from nvtxbridge._messages import Error, printable
from nvtxbridge.report.model.measures import Row
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.units import duration, percent, size
from nvtxbridge.report.writers import columns, inside, limits, ranks, rows, steps, summary
from nvtxbridge.report.writers.columns import Column
from nvtxbridge.report.writers.fitting import print_balance, print_table
from nvtxbridge.report.writers.step_rows import StepRows
from nvtxbridge.report.writers.text import GAP, Screen

_WIDTH, _HEIGHT = 100, 38  # a launcher adds two lines
_FEWEST_KERNELS, _MOST_KERNELS = 3, 15
_MOST_FINDINGS, _MOST_REGIONS, _MOST_COLLECTIVES, _UNEVEN_ROWS = 3, 8, 3, 3
_WIDEST_SURROUNDINGS, _NARROWEST_NAME, _NARROWEST_REGION = 20, 24, 45
_LEAST_SHARE, _WHOLE = 0.02, 1.05


def _write_parts(screen: Screen, lines: list[steps.Line]) -> None:
    titles = [f"  {line.title}" for line in lines]
    cells = [titles, [duration(line.ns) for line in lines], [f"{line.share:.0%}" for line in lines]]
    room = screen.width and screen.width - sum(max(map(len, column)) + len(GAP) for column in cells)
    places = [
        line.where if not room or len(line.where) <= room else line.where[: room - 2] + _display.CUT for line in lines
    ]
    screen.table([""] * 4, [*cells, places], (0, 3), has_kinds=False)


def write_opening(screen: Screen, report: Report, names: Mapping[str, str], most_findings: int | None = None) -> None:
    if report.loop:
        screen.sentences([steps.headline(report.loop, names)])
        if lines := list(steps.lines(report.loop, names)):
            _write_parts(screen, lines)
        screen.paragraph([*steps.on_profiler(report.loop), *summary.on_gpus(report)])
        screen.blank_line()
    elif opening := list(summary.opening(report, names)):
        screen.sentences(opening)
        screen.blank_line()
    if findings := list(summary.found(report, names)):
        shown = findings[:most_findings]
        rest = f" ({len(shown)} of {len(findings)}; --top N shows all)" * (len(shown) < len(findings))
        screen.sentences([f"What to fix{rest}"], "bold")
        screen.sentences(shown)
        screen.blank_line()


def _calls(row: Row, steps: int) -> str:
    calls = max(row.count, row.gpu_count or 0) / steps
    return "-" if not calls else f"{calls:.0f}" if calls >= 9.95 else f"{calls:.2g}"


def _times(report: Report, chosen: list[Row]) -> list[Column]:
    counted = report.loop.counted if report.loop else 1
    return [
        Column("per step" if report.loop else "total", [duration(row.cost_ns / counted) for row in chosen]),
        Column("share", [percent(row.share) for row in chosen]),
        Column("calls", [_calls(row, counted) for row in chosen], is_optional=True),
    ]


def _tail(path: str) -> str:
    """A module's path says the most at its end."""
    while len(path) > _WIDEST_SURROUNDINGS and len(parts := re.split(r"[./]", path.lstrip("."), maxsplit=1)) > 1:
        path = _display.CUT + parts[1]
    return path if len(path) <= _WIDEST_SURROUNDINGS else path[: _WIDEST_SURROUNDINGS - 2] + _display.CUT


def _places(chosen: list[Row]) -> Column:
    return Column("where", list(map(columns.site, chosen)))


def kernel_columns(report: Report, chosen: list[Row]) -> list[Column]:
    found = _times(report, chosen)
    if any(row.modules for row in chosen):  # a compiled kernel's name says little, so its module needs the room
        found = [column for column in found if not column.is_optional]
    found += limits.of_rows(chosen)
    if any(passes := list(map(columns.direction, chosen))):
        found.append(Column("pass", passes))
    copied = [size(row.bytes / (row.steps or 1)) if row.bytes and row.is_mostly_copies else "" for row in chosen]
    if any(copied):
        found.append(Column("copied", copied, is_optional=True))
    return found


def _write_kernels(screen: Screen, report: Report, chosen: list[Row], around: list[str], names: dict[str, str]) -> None:
    kinds, others = [report.shown_kind(row.key) for row in chosen], kernel_columns(report, chosen)
    if has_kinds := set(kinds) != {"kernel"}:
        others.insert(0, Column("kind", kinds))
    if width := max(map(len, tails := list(map(_tail, around)))):
        others.append(Column("in".ljust(width), [printable(tail).ljust(width) for tail in tails], is_optional=True))
    step = f"{report.loop.marker}/" if report.loop else ""  # as the kernels of a jitted step begin
    names = {name: title.removeprefix(step) for name, title in names.items()}
    titles = [names[row.name] for row in chosen]
    print_table(screen, "kernel", titles, others, _places(chosen), names.values(), has_kinds, _NARROWEST_NAME)


def _write_regions(screen: Screen, report: Report, chosen: list[Row], title: str, names: dict[str, str]) -> None:
    counted = report.loop.counted if report.loop else 1

    def column(heading: str, values: list[int | None]) -> list[Column]:
        cells = [duration(None if ns is None else ns / counted) for ns in values]
        return [Column(heading, cells, is_optional=heading in ("host", "self"))] * any(values)

    others = [*_times(report, chosen)[:2]]
    if any(row.work and row.work.is_given for row in chosen):
        others += limits.of_rows(chosen)
    if any(row.backward_ns for row in chosen):
        others += column("forward", [row.forward_ns for row in chosen])
        others += column("backward", [row.backward_ns for row in chosen])
    else:
        others += _times(report, chosen)[2:]
    if report.has_gpu_times:
        others += column("host", [row.total_ns for row in chosen])
    else:
        others += column("self", [row.self_ns for row in chosen])
    titles = [names[row.name] for row in chosen]
    print_table(screen, title, titles, others, _places(chosen), titles, False, _NARROWEST_REGION)


class _Contents:
    def __init__(self, report: Report) -> None:
        self._report, self._rows = report, StepRows(report)
        self.kernels, self.regions = self._rows.kernels(), self._rows.regions()
        self._around = self._rows.surroundings(self.kernels)
        self._uneven = [row for row in self.kernels if ranks.loses_much(row)]
        every = (*self.kernels, *self.regions, *report.all_rows)
        self._names, self._dropped = _display.shown(dict.fromkeys(row.name for row in every))

    def write(self, screen: Screen, findings: int | None, kernels: int, regions: int, collectives: int) -> None:
        report, names = self._report, self._names
        write_opening(screen, report, names, findings)
        if chosen := self.kernels[:kernels]:
            _write_kernels(screen, report, chosen, self._around[:kernels], names)
        if report.loop and (hidden := self.kernels[kernels:]):
            rest = duration(sum(row.cost_ns for row in hidden) / report.loop.counted)
            screen.sentences([f"{len(hidden)} more take {rest} a step; --top N shows more."], "dim")
        screen.paragraph(limits.on_studies(self.kernels, names))
        if self.regions[:regions]:
            if chosen:
                screen.blank_line()
            _write_regions(screen, report, self.regions[:regions], "region", names)
        ranks.write_collectives(screen, report, collectives)
        ranks.write_ranks(screen, report)
        uneven = [] if report.rank_steps and findings is not None else self._uneven  # a finding names the kernel
        print_balance(screen, uneven, names, _UNEVEN_ROWS, names.values())
        notes = inside.write(screen, report, names, None, None, None)
        closing = [
            *limits.sentences(report, self.kernels, chosen, names),
            *ranks.on_slowest(report, self.kernels),
            *map(summary.on_memory, report.memory),
            *summary.on_counters(report),
        ]
        closing += summary.on_sites([*chosen, *self.regions[:regions]])
        if not report.has_gpu_times and any((row.share or 0) > _WHOLE for row in self.regions[:regions]):
            closing.append("Threads or tasks overlap, so a share can be more than 100%.")
        screen.paragraph([*closing, *report.notes, *notes, *summary.on_dropped(self._dropped)], "dim")


def write(screen: Screen, report: Report, top: int | None) -> None:
    contents = _Contents(report)
    if top is not None:
        rows.check_top(top)
        contents.write(screen, None, top, top, top)
        return
    screen.width = screen.width or _WIDTH
    regions = min(sum((row.share or 0) >= _LEAST_SHARE for row in contents.regions), _MOST_REGIONS)
    findings, kernels = min(len(report.findings), _MOST_FINDINGS), min(len(contents.kernels), _MOST_KERNELS)
    large = sum(each.total_ns >= _LEAST_SHARE * report.whole_ns for each in report.collectives)
    collectives = min(max(large, 1), _MOST_COLLECTIVES)
    while True:
        contents.write(draft := screen.draft(), findings, kernels, regions, collectives)
        if draft.lines_drafted <= _HEIGHT:
            break
        if regions and (2 * regions >= kernels or kernels <= _FEWEST_KERNELS):
            regions -= 1
        elif kernels > _FEWEST_KERNELS:
            kernels -= 1
        else:  # notes are never left out
            break
    contents.write(screen, findings, kernels, regions, collectives)


def write_modules(screen: Screen, report: Report, top: int | None, filter: str | None) -> None:
    every = StepRows(report).modules(is_folded=not filter)
    if not every:
        raise Error("--by module: the run has no modules of PyTorch or scopes of JAX")
    write_opening(screen, report, {})
    if chosen := rows.select(every, top=top, filter=filter):
        _write_regions(screen, report, chosen, "module", {row.name: row.name for row in chosen})
    else:
        screen.sentences(["No module matches."])
    screen.paragraph(report.notes, "dim")
