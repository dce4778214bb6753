"""The first screen's table of kernels, with the copies in a table of their own."""

from collections.abc import Mapping
from typing import Any

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge._messages import printable
from nvtxbridge.report.model.keys import SYMBOL, TRANSFER, Key
from nvtxbridge.report.model.measures import Row
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.units import size
from nvtxbridge.report.writers import columns, first_screen, housekeeping
from nvtxbridge.report.writers.columns import Column
from nvtxbridge.report.writers.html import tables
from nvtxbridge.report.writers.step_rows import StepRows, kernels_of

_MOST_KERNELS, _MOST_COPIES = 8, 4


def is_copy(row: Row) -> bool:
    """An operator such as `aten::to` has a kernel's range, and may do little but copy."""
    if row.kind not in KERNEL_KINDS or not row.gpu_copy_ns:
        return row.kind in ("copy", TRANSFER)
    return not row.gpu_ns or (row.kind == "kernel" and bool(row.bytes) and row.gpu_copy_ns > row.gpu_ns)


def share_title(report: Report) -> str:
    """The terminal's `share` is that of the GPU's time where there is any. A page has both, and must say which."""
    return {"ncu": "Of GPU time", "gpu": "GPU share", "host": "Host share"}[report.layout]


class Costliest:
    def __init__(self, report: Report, places: Mapping[Key, int], shown: Mapping[str, str]) -> None:
        """`report` has a row for each instance."""
        self._report, self._places, self._shown, self._steps = report, places, shown, StepRows(report)
        self.rows = self._steps.kernels()
        self.kernels = [row for row in self.rows if row.kind in (*KERNEL_KINDS, SYMBOL) and not is_copy(row)]
        self._groups = housekeeping.groups(kernels_of(report, self._steps.by_name))
        named = reversed([*report.names.instances.items(), *((key, key) for key in places)])
        self._by_name = {key.name: places.get(label) for key, label in named}

    def place_of(self, name: str) -> int | None:
        """For a name without its kind. An instance has the place of its label."""
        return self._by_name.get(name)

    def link(self, row: Row) -> dict[str, Any]:
        place = self._places.get(Key(row.instance_of or row.name, row.kind))
        return {"place": place, "name": printable(self._shown.get(row.name, row.name))}

    def _table(self, chosen: list[Row], more: list[Column]) -> dict[str, Any]:
        report = self._report
        titles = {"share": share_title(report), "total": "GPU time" if report.has_gpu_times else "Host time"}
        figures = [
            column._replace(heading=titles.get(column.heading, column.heading))
            for column in first_screen.kernel_columns(report, chosen)
        ]
        texts = [Column("in", self._steps.surroundings(chosen)), Column("where", list(map(columns.site, chosen)))]
        return {
            "rows": [self.link(row) | {"ns": row.cost_ns} for row in chosen],
            "figures": tables.of([*figures, *more]),
            "texts": tables.of(texts),
        }

    def as_data(self) -> dict[str, Any]:
        """A group of Kokkos' housekeeping comes last, and has no place among the names."""
        kernels, copies = (
            sorted(chosen, key=lambda row: row.name in self._groups)
            for chosen in (self.kernels[:_MOST_KERNELS], list(filter(is_copy, self.rows))[:_MOST_COPIES])
        )
        rates = Column("rate", [f"{size(row.bandwidth)}/s" if row.bandwidth else "" for row in copies])
        return {
            "costliest": self._table(kernels, []),
            "copies": self._table(copies, [rates]),
            "groups": {name: [self._places[row.key] for row in members] for name, members in self._groups.items()},
        }
