"""The rows that say where a step's time goes: its kernels and copies, and the regions that add something to them."""

import collections
import dataclasses
from collections.abc import Iterable

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.model import compiled_modules, limits, modules
from nvtxbridge.report.model.keys import OUTSIDE, UNNAMED, Key
from nvtxbridge.report.model.measures import Row, merged
from nvtxbridge.report.model.process import ROOT
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.summary import by_cost, regrouped
from nvtxbridge.report.writers import housekeeping

_GROUPING = ("region", "section")
_NEARLY_ALL = 0.9


def _with_layers_folded(rows: list[Row], names: dict[str, str]) -> list[Row]:
    groups = collections.defaultdict(list)
    for row in rows:
        groups[names.get(row.name, row.name), row.kind].append(row)
    found = []
    for (name, _), members in groups.items():
        found.append(row := dataclasses.replace(members[0], name=name, **merged(members)))
        limits.describe(row)
        if row.in_backward_ns is not None:
            row.in_backward_ns = sum(member.in_backward_ns or 0 for member in members)
    return sorted(found, key=by_cost)


def kernels_of(report: Report, rows: list[Row] | None = None) -> list[Row]:
    """Each piece of work counts once. Without GPU times, waits are among them."""
    kinds = (*KERNEL_KINDS, *UNNAMED, "copy", "compile", *["fence"] * (not report.has_gpu_times))
    chosen = (row for row in rows or report.all_rows if row.kind in kinds)
    own = (row.without_inner_kernels() for row in chosen if not (report.collectives and row.is_communication))
    return sorted((row for row in own if row.cost_ns), key=by_cost)


class StepRows:
    def __init__(self, report: Report) -> None:
        self._report, self.by_name = report, regrouped(report, "name")
        self._modules = modules.of_paths(report.paths, report.names.frameworks)
        self._compiled = compiled_modules.of(report, self._modules)
        regions = (
            row for row in self.by_name if row.kind in _GROUPING and not (report.collectives and row.is_communication)
        )
        self._regions = [*regions, *self._compiled.rows]
        times = collections.Counter[str]()
        for row in self._regions:
            times[row.name] += row.cost_ns
        self._layers = modules.folded_layers(times)
        markers = (path for path in report.paths if report.loop and path.key.name == report.loop.marker)
        self._around_marker = {outer.key for path in markers for outer in report.chain(path)}

    def kernels(self) -> list[Row]:
        return sorted(housekeeping.grouped(kernels_of(self._report, self.by_name)), key=by_cost)

    def _holds_steps(self, row: Row) -> bool:
        loop = self._report.loop
        return loop is not None and row.key in self._around_marker and row.count < loop.counted / 2

    def regions(self) -> list[Row]:
        """Without those whose time is nearly all that of one name inside them."""
        paths = self._report.paths
        inner: dict[str, dict[str, int]] = collections.defaultdict(collections.Counter)
        nested = (
            (paths[path.parent].key.name, path.key.name, path.totals.cost_ns) for path in paths if path.parent != ROOT
        )
        for *names, ns in (*nested, *self._compiled.nested):
            outer, own = (self._layers.get(name, name) for name in names)
            inner[outer][own] += ns * (own != outer)
        regions = _with_layers_folded([row for row in self._regions if not self._holds_steps(row)], self._layers)
        return [row for row in regions if max(inner[row.name].values(), default=0) < _NEARLY_ALL * row.cost_ns]

    def modules(self, is_folded: bool) -> list[Row]:
        names = {name for own in self._modules for name in own} | {row.name for row in self._compiled.rows}
        return _with_layers_folded(
            [row for row in self._regions if row.name in names], self._layers if is_folded else {}
        )

    def surroundings(self, rows: Iterable[Row]) -> list[str]:
        """For each row: the modules that have nearly all of its time, or else the range around it that has. The
        number of other modules that a fused kernel computes follows a plus sign."""
        times = {row.key: collections.Counter[str]() for row in rows}
        others = dict.fromkeys(times, 0)
        for path, own in zip(self._report.paths, self._modules, strict=True):
            if path.key in times:
                around = OUTSIDE if path.parent == ROOT else self._report.paths[path.parent].key
                times[path.key][own[0] if own else self._title(around)] += path.totals.cost_ns
                others[path.key] = max(others[path.key], len(own) - 1)
        patterns = (modules.pattern_of(_with_most(own)) for own in times.values())
        return [
            f"{name} +{more}" if name and more else name for name, more in zip(patterns, others.values(), strict=True)
        ]

    def _title(self, around: Key) -> str:
        loop = self._report.loop
        return "" if around == OUTSIDE or (loop and around.name == loop.marker) else around.name


def _with_most(times: collections.Counter[str]) -> list[str]:
    found, left = [], _NEARLY_ALL * times.total()
    for name, ns in times.most_common():
        if left <= 0:
            break
        found.append(name)
        left -= ns
    return found
