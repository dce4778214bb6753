"""A table's columns, from the declarations of the measures."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.model import modules, units
from nvtxbridge.report.model.keys import place_of
from nvtxbridge.report.model.measures import MEASURES, Row

_SPELLINGS: dict[str | None, Callable[[Any], str]] = {
    "ns": units.duration,
    "bytes": units.size,
    "share": units.percent,
    "percent": "{:.1f}%".format,
}
_MOST_MODULES = 2  # more are shown without their indices


class Column(NamedTuple):
    heading: str
    cells: list[str]
    is_optional: bool = False


def _cells(field: str, rows: list[Row], has_marks: bool) -> list[str]:
    unit = MEASURES[field].unit
    spell, values = _SPELLINGS.get(unit, str), map(operator.attrgetter(field), rows)
    if unit in ("ns", "share") and has_marks:  # a mark takes no time
        values = (None if row.kind == "mark" else value for row, value in zip(rows, values, strict=True))  # type: ignore[assignment]
    return ["-" if value is None else spell(value) for value in values]


def _says_something(field: str, rows: list[Row]) -> bool:
    if field == "gpu_count":
        return any(row.gpu_count and row.gpu_count > row.count for row in rows) or any(
            row.kind in KERNEL_KINDS and row.gpu_ns and row.gpu_count != row.count for row in rows
        )
    if field == "share":
        return any(row.whole_ns for row in rows)
    return MEASURES[field].unit != "ns" or field == "gpu_ns" or any(getattr(row, field) for row in rows)


def of_layout(layout: str, rows: list[Row], sort: str | None = None) -> list[Column]:
    declared = {}
    for field, measure in MEASURES.items():
        for own, position, heading in (column.split(":") for column in measure.columns.split()):
            if own == layout:
                declared[int(position)] = (field, heading)
    fields = dict(declared[position] for position in sorted(declared))
    for field, measure in MEASURES.items():
        if sort == measure.sort:  # the order must be visible
            fields[field] = fields.get(field, sort or "").rstrip("?")
    has_marks = any(row.kind == "mark" for row in rows)
    return [
        Column(heading.rstrip("?"), _cells(field, rows, has_marks), heading.endswith("?"))
        for field, heading in fields.items()
        if _says_something(field, rows)
    ]


def per_step(rows: list[Row]) -> Column:
    return Column("per step", _cells("step_ns", rows, has_marks=True))


def of_parts(rows: list[Row]) -> list[Column]:
    """Which rank, process or thread each row is for, as far as the rows differ in that."""
    if not any(row.part for row in rows):
        return []
    parts = {name: [row.part.get(name) for row in rows] for name in ("rank", "host", "pid", "thread")}
    given = [name for name, values in parts.items() if any(value not in (None, "") for value in values)]
    shown = [name for name in given if len(set(parts[name])) > 1] or given[-1:]
    return [Column(name, ["-" if value is None else str(value) for value in parts[name]]) for name in shown]


def site(row: Row) -> str:
    return place_of(row.site) + f" +{row.site_count - 1}" * (row.site_count > 1) if row.site else ""


def _several(names: tuple[str, ...]) -> str:
    return modules.title(list(dict.fromkeys(map(modules.without_indices, names))))


def direction(row: Row) -> str:
    """Which pass of a training a compiled kernel belongs to."""
    if row.backward_ns is None or row.kind == "region":
        return ""
    return "forward" if not row.backward_ns else "both" if row.forward_ns else "backward"


def remark(row: Row) -> str:
    """What only some rows have, and would waste a column each."""
    parts = [site(row)] if row.site else []
    if own := row.own_lines:
        parts.append(f"from {place_of(own[0])}" + f" +{len(own) - 1}" * (len(own) > 1))
    if row.backward_ns and direction(row) == "backward":
        parts.append("backward")
    if row.modules and row.kind != "region":
        parts.append(f"in {modules.title(row.modules) if len(row.modules) <= _MOST_MODULES else _several(row.modules)}")
    elif row.inside:
        parts.append(f"in {row.inside}")
    if row.helper_ns:
        parts.append("in helpers" if row.helper_ns >= row.cost_ns else f"{units.duration(row.helper_ns)} in helpers")
    if row.bytes and row.is_mostly_copies:
        parts.append(units.size(row.bytes) + (f" at {units.size(row.bandwidth)}/s" if row.bandwidth else ""))
    return ", ".join(parts)
