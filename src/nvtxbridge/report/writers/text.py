"""Tables for a terminal. Names are never cut short or read as markup: a long one gets a line of its own."""

import os
from collections.abc import Sequence
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from nvtxbridge._messages import printable

_KIND_STYLES = {"region": "blue", "section": "blue", "copy": "yellow", "fence": "red", "compile": "magenta"}


def console_on(out: TextIO) -> Console:
    width = None if out.isatty() or "COLUMNS" in os.environ else 80
    return Console(file=out, width=width, markup=False, emoji=False, highlight=False, force_jupyter=False)


def _scaled(value: float, units: Sequence[str]) -> str:
    for unit in units[:-1]:
        if abs(value) < 999.5:
            return f"{value:.3g}{unit}" if unit == units[0] else f"{value:#.3g}".rstrip(".") + unit
        value /= 1000
    return (f"{value:#.3g}".rstrip(".") if abs(value) < 999.5 else f"{value:.0f}") + units[-1]


def duration(ns: float | None) -> str:
    return "-" if ns is None else _scaled(round(ns), ("ns", "us", "ms", "s")) if ns else "0"


def size(count: float) -> str:
    return _scaled(count, ("B", "kB", "MB", "GB", "TB"))


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}%"


def _wrapped(console: Console, line: str) -> list[str]:
    return [piece.plain.rstrip() for piece in Text(line).wrap(console, console.width, overflow="fold")]


def print_table(console: Console, headings: Sequence[str], lines: Sequence[Sequence[str]]) -> None:
    """The first cell of each line is a name, and the second its kind."""
    cells = [[printable(cell) for cell in line] for line in (headings, *lines)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    spare = console.width - sum(widths) - 2 * (len(widths) - 1)
    gap = "  " if spare >= 0 or console.width >= 110 else " "
    room = max(min(widths[0], console.width - sum(widths[1:]) - len(gap) * (len(widths) - 1)), 0)
    output = Text()
    for index, (name, kind, *numbers) in enumerate(cells):
        style = "" if index else "bold"
        if cell_len(name) > room:
            output.append("".join(f"{line}\n" for line in _wrapped(console, name)), style)
            name = ""
        output.append(name + " " * (room - cell_len(name)) + gap, style)
        output.append(kind.ljust(widths[1]), style or _KIND_STYLES.get(kind, "green"))
        padded = (gap + number.rjust(width) for number, width in zip(numbers, widths[2:], strict=True))
        output.append("".join(padded).rstrip() + "\n", style)
    console.print(output, end="", soft_wrap=True)


def print_notes(console: Console, notes: Sequence[str]) -> None:
    if notes:
        console.print()
    for note in notes:
        for line in _wrapped(console, printable(note)):
            console.print(line, style="dim", soft_wrap=True)
