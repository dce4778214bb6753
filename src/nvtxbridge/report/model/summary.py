"""Makes a report's rows from its call paths, so that no time counts twice."""

import collections
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.model.balance import Balance
from nvtxbridge.report.model.keys import OUTSIDE, SYMBOL, TRANSFER, UNNAMED, Key, Site
from nvtxbridge.report.model.measures import Row, Totals, merged, without_inclusive
from nvtxbridge.report.model.paths import MergedPath, rank_totals
from nvtxbridge.report.model.report import Names, Report

SPLITS = ("name", "line", "rank", "process", "thread")
_WORK = ((*KERNEL_KINDS, SYMBOL), ("region",))


class _Summary:
    def __init__(self, report: Report, split_unnamed: bool = True) -> None:
        self._report, self._paths, self._split_kinds = report, report.paths, UNNAMED if split_unnamed else ()
        folded = report.names.folded
        self._keys = [folded.get(path.key, path.key) for path in report.paths]
        self._nested: set[int] = set()  # paths inside a range of their own row

    def _enclosing(self, index: int) -> Iterator[int]:
        """Without those that never ended, which have no time that could count twice."""
        while (index := self._paths[index].parent) >= 0:
            totals = self._paths[index].totals
            if totals.count or totals.device_ns:
                yield index

    def _part(self, path: MergedPath) -> Any:
        by = self._report.by
        return None if by == "name" else path.site if by == "line" else path.part

    def _whole_ns(self, part: Any) -> int:
        """A row of one rank or process is a share of that one's wall time."""
        report = self._report
        if report.by in ("name", "line") or not report.slowest:
            return report.whole_ns
        return self._walls[part[:3]]

    @functools.cached_property
    def _walls(self) -> dict[tuple[Any, ...], int]:
        walls: dict[tuple[Any, ...], int] = collections.defaultdict(int)
        for source in self._report.sources:
            for part in ((source.rank,), (source.rank, source.host, source.pid)):
                walls[part] += source.elapsed.wall_ns if source.elapsed else 0
        return walls

    def rows(self) -> Iterator[Row]:
        groups: dict[tuple[Key, str | None, Any], list[int]] = {}
        for index, (path, key) in enumerate(zip(self._paths, self._keys, strict=True)):
            if path.totals.count or path.totals.device_ns or path.totals.gpu_count:
                around = self._keys[path.parent] if key.kind in self._split_kinds and path.parent >= 0 else OUTSIDE
                groups.setdefault((key, None if around == OUTSIDE else around.name, self._part(path)), []).append(index)
        for (key, inside, part), members in groups.items():
            if len(members) > 1:
                own = set(members)
                self._nested.update(index for index in members if not own.isdisjoint(self._enclosing(index)))
            yield self._row(key, inside, part, members)

    def _counted(self, index: int) -> Totals:
        totals = self._paths[index].totals
        if index not in self._nested:
            return totals
        inner = without_inclusive(totals)
        inner.nested_ns = totals.total_ns
        if totals.total_ns is None:  # ncu counts kernels, not ranges
            inner.count = 0
        return inner

    def _row(self, key: Key, inside: str | None, part: Any, members: list[int]) -> Row:
        names = self._report.names
        row = Row(name=key.name, kind=key.kind, inside=inside, **merged(list(map(self._counted, members))))
        row.framework, row.label = names.frameworks.get(key, ""), names.labels.get(key)
        row.part, row.whole_ns = _describe(self._report.by, part), self._whole_ns(part)
        row.launch_only = key in self._report.launches
        sites: dict[Site, tuple[int, int]] = {}
        for index in members:
            path = self._paths[index]
            row.sampled |= path.sampled
            row.synced |= path.synced
            if path.site:
                gpu, host = sites.get(path.site, (0, 0))
                sites[path.site] = (gpu + path.totals.device_ns, host + (path.totals.total_ns or 0))
        if sites:
            row.site, row.site_count = max(sites, key=sites.__getitem__), len(sites)
        if key.kind in UNNAMED:
            row.count = row.gpu_count or row.count
        if metrics := names.weighted_metrics.get(key):
            row.metrics = {name: weighted / weight for name, (weighted, weight) in metrics.items() if weight}
        if len(self._report.ranks) > 1 and self._report.by in ("name", "line"):
            paths = [self._paths[index] for index in members]
            outermost = [self._paths[index] for index in members if index not in self._nested]
            row.balance = self._balance(outermost)
            row.rank_counts = rank_totals(paths, self._report.ranks, "count")
        return row

    def _balance(self, paths: list[MergedPath]) -> Balance:
        clock = "gpu" if any(path.totals.device_ns for path in paths) else "host"
        return Balance(clock, rank_totals(paths, self._report.ranks, clock))

    def work_balance(self) -> Balance | None:
        for kinds in _WORK if len(self._report.ranks) > 1 else ():
            outermost = [
                path
                for index, path in enumerate(self._paths)
                if path.key.kind in kinds
                and (path.totals.count or path.totals.device_ns)
                and not any(self._keys[outer].kind in kinds for outer in self._enclosing(index))
            ]
            if outermost:
                return self._balance(outermost)
        return None


def _describe(by: str, part: Any) -> dict[str, Any]:
    if by == "name":
        return {}
    if by == "line":
        return part._asdict() if part else dict.fromkeys(Site._fields)
    return dict(zip(("rank", "host", "pid", "thread"), part, strict=False))


def by_cost(row: Row) -> tuple[int, int, str]:
    return -row.device_ns, -(row.total_ns or 0), row.name


def _summarize(report: Report) -> Report:
    summary = _Summary(report)
    rows = sorted(summary.rows(), key=by_cost)
    return dataclasses.replace(
        report,
        rows=[row for row in rows if row.kind not in UNNAMED],
        kernels=[row for row in rows if row.kind == SYMBOL],
        transfers=[row for row in rows if row.kind == TRANSFER],
        kernel_balance=summary.work_balance(),
    )


def regrouped(report: Report, by: str) -> list[Row]:
    """A row for each name, or each name and line, whatever range is around a kernel. Costliest first."""
    if report.by == by and not (report.kernels or report.transfers):
        return report.rows
    return sorted(_Summary(dataclasses.replace(report, by=by), split_unnamed=False).rows(), key=by_cost)


def renamed(report: Report, folded: dict[Key, Key]) -> Report:
    """The report with its rows made anew, and those of these keys merged under new ones."""
    if not folded:
        return _summarize(report)
    old = report.names
    names = Names(old.labels, dict(old.frameworks), {}, old.folded | folded, old.domains)
    for key, family in folded.items():
        if key in old.frameworks:
            names.frameworks.setdefault(family, old.frameworks[key])
    for key, metrics in old.weighted_metrics.items():
        names.add_metrics(folded.get(key, key), metrics)
    repeats = [renamed(repeat, folded) for repeat in report.repeats]
    notes = report.notes
    if members := {path.key for path in report.paths} & folded.keys():
        shown = sorted({folded[key].name for key in members})
        notes = [*notes, f"{len(members)} numbered labels are folded, as in `{shown[0]}`; --no-fold keeps them apart."]
    return _summarize(dataclasses.replace(report, names=names, repeats=repeats, notes=notes))
