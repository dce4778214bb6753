"""Fits a table of names into the screen's width."""

import re
from collections.abc import Collection

from nvtxbridge import _display
from nvtxbridge.report.model.measures import Row
from nvtxbridge.report.writers import columns, rows
from nvtxbridge.report.writers.columns import Column
from nvtxbridge.report.writers.text import GAP, Screen, width_of

BALANCE_ROWS = 5
_NARROWEST_NAME = 24
_WIDEST_REMARK = 20  # beyond this, names get the room first


def _room(screen_width: int, others: list[Column], remarks: list[str]) -> int:
    widths = [max(map(width_of, [column.heading, *column.cells])) for column in others]
    if any(remarks):
        widths.append(max(width_of(_clipped(remark, _WIDEST_REMARK)) for remark in remarks))
    return screen_width - sum(widths) - len(GAP) * len(widths)


def _clipped(remark: str, width: int) -> str:
    """A call site comes first in it, and is never cut."""
    site = re.match(r"(\S+:\d+( \+\d+)?)?", remark)
    width = max(width, (site.end() if site else 0) + len(_display.CUT))
    return remark if len(remark) <= width else remark[: width - len(_display.CUT)] + _display.CUT


def print_table(
    screen: Screen,
    title: str,
    names: list[str],
    others: list[Column],
    remarks: Column,
    everyone: Collection[str],
    has_kinds: bool = True,
    least_width: int | None = None,
    cuts_remarks: bool = True,
) -> None:
    """Names are cut so that they still differ from `everyone`. If that is empty, they are not cut. Optional
    columns give way until the names have their least width."""
    if screen.width:

        def cut_to(width: int) -> list[str]:
            short = _display.cut(names, everyone, width) if everyone else {}
            return [name if name.startswith("(") else short.get(name, name) for name in names]

        narrowest = max(map(width_of, cut_to(least_width or max(_NARROWEST_NAME, screen.width // 3))))
        while _room(screen.width, others, remarks.cells) < narrowest and any(column.is_optional for column in others):
            others.remove([column for column in others if column.is_optional][-1])
        names = cut_to(max(_room(screen.width, others, remarks.cells), narrowest))
        left = max(_room(screen.width, others, []) - max(map(width_of, names)) - len(GAP), _WIDEST_REMARK // 2)
        if cuts_remarks:
            remarks = remarks._replace(cells=[_clipped(cell, left) for cell in remarks.cells])
    shown = [Column(title, names), *others, *[remarks] * any(remarks.cells)]
    left_aligned = (0, *[1] * has_kinds, *[-1] * any(remarks.cells))
    screen.table([column.heading for column in shown], [column.cells for column in shown], left_aligned, has_kinds)


def print_balance(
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
        print_table(
            screen, "per rank", [names[row.name] for row in uneven], others, Column("which has", causes), everyone
        )
