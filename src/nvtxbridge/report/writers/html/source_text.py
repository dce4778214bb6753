"""The user's files, as far as they lie near a call site or a line of the diagnosis, and the cost of each line."""

import collections
import os
from typing import Any

from nvtxbridge import _sources
from nvtxbridge._messages import printable
from nvtxbridge.report.model.keys import Key, Site
from nvtxbridge.report.model.process import ROOT
from nvtxbridge.report.model.report import Report, Row
from nvtxbridge.report.model.summary import regrouped

_AROUND = 3
_LONGEST_LINE = 300


class Citations:
    """The lines to which the diagnosis leads. Not all of them began a range."""

    def __init__(self) -> None:
        self.lines: dict[str, set[int]] = {}
        self._numbers: dict[str, int] = {}

    def of(self, *sites: Site | None) -> list[list[int]]:
        """Each as its file's place among the page's files, and its line."""
        known = dict.fromkeys((site.file, site.line) for site in sites if site and site.line)
        for file, line in known:
            self._numbers.setdefault(file, len(self._numbers))
            self.lines.setdefault(file, set()).add(line)
        return [[self._numbers[file], line] for file, line in known]


def _line_costs(report: Report) -> dict[str, dict[int, list[int]]]:
    """Host and GPU time by file and line. A range inside another of the same line counts once."""
    costs: dict[str, dict[int, list[int]]] = collections.defaultdict(dict)
    around: dict[int, frozenset[tuple[str, int]]] = {ROOT: frozenset()}
    for index, path in enumerate(report.paths):
        around[index], totals = around[path.parent], path.totals
        if path.site and path.site.line and (totals.count or totals.device_ns) and path.site[:2] not in around[index]:
            around[index] |= {path.site[:2]}
            cost = costs[path.site.file].setdefault(path.site.line, [0, 0])
            cost[0] += totals.total_ns or 0
            cost[1] += totals.device_ns
    return costs


def _excerpt(file: str, numbers: set[int], started_ns: int) -> dict[int, str]:
    # A relative path would be read from this folder, and not from the run's.
    lines = (os.path.isabs(file) and _sources.read(file, started_ns)) or []
    near = {number + step for number in numbers for step in range(-_AROUND, _AROUND + 1)}
    return {n: printable(lines[n - 1][:_LONGEST_LINE].expandtabs(4)) for n in sorted(near) if 0 < n <= len(lines)}


def of(report: Report, rows: list[Row], places: dict[Key, int], cited: Citations, with_text: bool) -> dict[str, Any]:
    by_line = regrouped(report, "line") if any(row.site_count > 1 for row in rows) else rows
    sited: list[tuple[Row, Site]] = [(row, row.site) for row in by_line if row.site]
    costs = _line_costs(report)
    every = dict.fromkeys([*cited.lines, *costs, *(site.file for _, site in sited)])
    files = {file: number for number, file in enumerate(every)}
    marked = {file: {*costs[file], *cited.lines.get(file, ())} for file in files}
    started_ns = min((source.origin_ns for source in report.sources), default=0)
    edited = set[str]().union(*(source.edited_files for source in report.sources))
    shown = {file for file in files if with_text and marked[file] and file not in edited}
    return {
        "is_wanted": with_text,
        "files": [
            {
                "path": printable(file),
                "costs": costs[file],
                "marked": sorted(marked[file]),
                "text": _excerpt(file, marked[file], started_ns) if file in shown else {},
            }
            for file in files
        ],
        "sites": [
            [places[row.key], files[site.file], site.line, printable(site.function), row.count, row.cost_ns]
            for row, site in sited
        ],
    }
