"""Makes a report's rows from its call paths, so that no time counts twice."""

import collections
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, TypeVar

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.model import inside, limits, modules
from nvtxbridge.report.model.balance import Balance
from nvtxbridge.report.model.keys import OUTSIDE, SYMBOL, TRANSFER, UNNAMED, Key, Site
from nvtxbridge.report.model.measures import Row, Totals, merged, without_inclusive
from nvtxbridge.report.model.paths import MergedPath, rank_totals
from nvtxbridge.report.model.process import ROOT
from nvtxbridge.report.model.report import Names, Report

AnyReport = TypeVar("AnyReport", bound=Report)
SPLITS = ("name", "line", "module", "shape", "rank", "process", "thread")
_OVER_ALL_PROCESSES = ("name", "line", "module", "shape")
_WORK = ((*KERNEL_KINDS, SYMBOL), ("region",))


def _line_of(site: Site | None) -> object:
    """The instances of a template are on one line."""
    return site[:2] if site and site.line else site


def _cost(paths: list[MergedPath]) -> tuple[int, int]:
    return sum(path.totals.device_ns for path in paths), sum(path.totals.total_ns or 0 for path in paths)


def _without_collective(totals: Totals) -> Totals:
    if not totals.collective_ns:
        return totals
    return dataclasses.replace(totals, gpu_ns=(totals.gpu_ns or 0) - totals.collective_ns, collective_ns=None)


class _Summary:
    def __init__(self, report: Report, split_unnamed: bool = True) -> None:
        self._report, self._paths, self._split_kinds = report, report.paths, UNNAMED if split_unnamed else ()
        self._has_helpers = len(report.main_sources) < len(report.sources)
        self._nested: set[int] = set()  # paths inside a range of their own row
        self._inner_kernels, self._backward_ns = self._find_inner_kernels(), self._find_backward_ns()

    def _enclosing(self, index: int) -> Iterator[int]:
        """Without those that never ended, which have no time that could count twice."""
        while (index := self._paths[index].parent) != ROOT:
            totals = self._paths[index].totals
            if totals.count or totals.device_ns:
                yield index

    def _find_inner_kernels(self) -> dict[int, list[int]]:
        """For each kernel range that has any: the kernels with names of their own that lie directly inside it."""
        found, parents = collections.defaultdict(list), {path.parent for path in self._paths} - {ROOT}
        # For each path that has children: the innermost kernel range that is it or lies around it.
        kernel_at: dict[int, int] = {}
        for index in sorted(parents):
            if (path := self._paths[index]).key.kind in KERNEL_KINDS or path.parent in kernel_at:
                kernel_at[index] = index if path.key.kind in KERNEL_KINDS else kernel_at[path.parent]
        for index, path in enumerate(self._paths) if kernel_at else ():
            if path.parent in kernel_at and path.key.kind in _WORK[0]:
                found[kernel_at[path.parent]].append(index)
        return found

    @functools.cached_property
    def _modules(self) -> list[tuple[str, ...]]:
        return modules.of_paths(self._paths, self._report.names.frameworks)

    def _part(self, index: int) -> Any:
        by, path = self._report.by, self._paths[index]
        if by == "module":
            return tuple(sorted(self._modules[index]))
        if by == "shape":
            return path.site.context.shape if path.site else ""
        if by == "line":
            return path.site if path.site and path.site.file else None
        return None if by == "name" else path.part

    def _find_backward_ns(self) -> dict[int, int]:
        """For each path that has any: the time of the backward pass inside it."""
        found: dict[int, int] = collections.Counter()
        frameworks = self._report.names.frameworks
        if {"torch", "jax"}.isdisjoint(frameworks.values()):
            return found
        nodes = {key for key in frameworks if key.is_backward_node or key.name == "recomputation"}
        for index, path in reversed(list(enumerate(self._paths))):
            if path.key in nodes or (path.site and path.site.context.is_backward):
                found[index] = path.totals.cost_ns
            if index in found:
                found[path.parent] += found[index]
        return found

    @functools.cached_property
    def _steps(self) -> dict[tuple[Any, ...], int]:
        """By part."""
        found: dict[tuple[Any, ...], int] = collections.Counter()
        for source in self._report.sources:
            for part in ((), (source.rank,), (source.rank, source.host, source.pid)):
                found[part] += source.steps
        return found

    def _whole_ns(self, part: Any, of_helpers: bool) -> int:
        """A row of one rank or process is a share of that one's wall time."""
        report = self._report
        if report.by in _OVER_ALL_PROCESSES or not report.slowest:
            return report.helpers_whole_ns if of_helpers else report.whole_ns
        walls = self._walls[part[:3]]
        return walls[of_helpers] or walls[not of_helpers]

    @functools.cached_property
    def _walls(self) -> dict[tuple[Any, ...], dict[bool, int]]:
        """By part, and by whether it is that of the helpers."""
        walls: dict[tuple[Any, ...], dict[bool, int]] = collections.defaultdict(collections.Counter)
        for source in self._report.sources:
            for part in ((source.rank,), (source.rank, source.host, source.pid)):
                walls[part][source.is_helper] += self._report.lifetime_ns(source)
        return walls

    def rows(self) -> Iterator[Row]:
        groups: dict[tuple[Key, str | None, Any], list[int]] = {}
        for index, path in enumerate(self._paths):
            if path.totals.count or path.totals.device_ns or path.totals.gpu_count:
                is_split = path.key.kind in self._split_kinds and path.parent != ROOT
                around = self._paths[path.parent].key if is_split else OUTSIDE
                group = (path.key, None if around == OUTSIDE else around.name, self._part(index))
                groups.setdefault(group, []).append(index)
        for (key, inside_of, part), members in groups.items():
            if len(members) > 1:
                own = set(members)
                self._nested.update(index for index in members if not own.isdisjoint(self._enclosing(index)))
            yield self._row(key, inside_of, part, members)

    def _counted(self, index: int) -> Totals:
        totals = self._paths[index].totals
        if index not in self._nested:
            return totals
        inner = without_inclusive(totals)
        inner.nested_ns = totals.total_ns
        if totals.total_ns is None:  # ncu counts kernels, not ranges
            inner.count = 0
        return inner

    def _row(self, key: Key, inside_of: str | None, part: Any, members: list[int]) -> Row:
        names = self._report.names
        row = Row(name=key.name, kind=key.kind, inside=inside_of, **merged(list(map(self._counted, members))))
        row.framework, row.label = names.frameworks.get(key, ""), names.labels.get(key)
        of_helpers = False
        if self._has_helpers and (helpers := [index for index in members if self._paths[index].is_helper]):
            in_helpers = Totals(**merged(list(map(self._counted, helpers))))
            row.cost_in_helpers_ns = in_helpers.cost_ns if row.gpu_ns is None else in_helpers.device_ns
            of_helpers = row.cost_in_helpers_ns == row.cost_ns
        row.part, row.whole_ns = _describe(self._report.by, part), self._whole_ns(part, of_helpers)
        if self._inner_kernels and (
            inner := [self._paths[k] for at in members for k in self._inner_kernels.get(at, ())]
        ):
            if not row.collective_ns:  # then its GPU time has none of NCCL's
                inner = [path.with_totals(_without_collective(path.totals)) for path in inner]
            row.inner_symbols_ns = sum(path.totals.device_ns for path in inner if path.key.kind == SYMBOL)
            row.inner_kernels = self._other_kernels(members, [path for path in inner if path.key.kind != SYMBOL])
        row.steps = self._steps[() if self._report.by in _OVER_ALL_PROCESSES else part[:3]]
        row.launch_only = key in self._report.launches
        if names.instances and key in names.instances:
            row.instance_of = names.instances[key].name
        is_compiled = has_pass = False
        for index in members:
            path = self._paths[index]
            row.sampled |= path.sampled
            row.synced |= path.synced
            if path.site and path.site.context.is_compiled:
                is_compiled, has_pass = True, has_pass or path.site.context.is_backward is not None
        self._add_site(row, members)
        if is_compiled:
            row.modules = tuple(dict.fromkeys(name for index in members for name in self._modules[index]))
        is_scope = key.kind == "region" and modules.is_inside_jit(key, names.frameworks)
        if self._backward_ns and (has_pass or is_scope or modules.is_named_as_one(key, names.frameworks)):
            row.in_backward_ns = sum(self._backward_ns[index] for index in members if index not in self._nested)
        if key.kind in UNNAMED:
            row.count = row.gpu_count or row.count
        if metrics := names.weighted_metrics.get(key):
            row.metrics = {name: weighted / weight for name, (weighted, weight) in metrics.items() if weight}
        if row.work or row.bounds or row.kernels:
            limits.describe(row, names.studies)
        if len(self._report.ranks) > 1 and self._report.by in _OVER_ALL_PROCESSES and not row.is_communication:
            members = [index for index in members if not self._paths[index].is_helper] or members
            row.balance = self._balance([self._paths[index] for index in members if index not in self._nested])
            row.rank_counts = rank_totals([self._paths[index] for index in members], self._report.ranks, "count")
            if row.flops or row.moved_bytes:
                outermost = (self._paths[index] for index in members if index not in self._nested)
                row.rank_work = rank_totals(outermost, self._report.ranks, "flops" if row.flops else "bytes")
        return row

    def _add_site(self, row: Row, members: list[int]) -> None:
        """The costliest line, with the context of its costliest path."""
        paths = [path for index in members if (path := self._paths[index]).site and path.site.file]
        if not paths:
            return
        row.site_count = 1
        if paths[1:]:
            lines = collections.defaultdict(list)
            for path in paths:
                lines[_line_of(path.site)].append(path)
            paths, row.site_count = (
                sorted(max(lines.values(), key=_cost), key=lambda p: _cost([p]), reverse=True),
                len(lines),
            )
        row.site = paths[0].site
        if own := [path.site.context.own for path in paths if path.site and path.site.context.own]:
            row.own_lines = tuple(dict.fromkeys(own))

    def _other_kernels(self, members: list[int], inner: list[MergedPath]) -> Totals | None:
        """Each member has its own time less that of the kernels directly inside it, however the members nest."""
        if all(path.key == self._paths[members[0]].key for path in inner):
            return None
        nested = [self._paths[index] for index in members if index in self._nested]

        def time(name: str) -> int:
            inner_ns, nested_ns = (sum(getattr(path.totals, name) or 0 for path in paths) for paths in (inner, nested))
            return inner_ns - nested_ns

        return Totals(total_ns=time("total_ns"), gpu_ns=time("gpu_ns"), gpu_copy_ns=time("gpu_copy_ns"))

    def _balance(self, paths: list[MergedPath]) -> Balance:
        clock = "gpu" if any(path.totals.device_ns for path in paths) else "host"
        return Balance(clock, rank_totals(paths, self._report.ranks, clock))

    def _collectives_in(self, outer: list[MergedPath]) -> Iterator[MergedPath]:
        around = set(outer)
        for path in self._paths:
            if path.key.is_communication and path.key.kind in KERNEL_KINDS:
                chain = list(self._report.chain(path))[1:]
                if not around.isdisjoint(chain) and not any(each.key.is_communication for each in chain):
                    yield path

    def work_by_rank(self) -> tuple[Balance | None, dict[int, int]]:
        """The main processes' time in kernels or else in regions, and their numbers of kernels if it is uneven."""
        for kinds in _WORK if len(self._report.ranks) > 1 else ():
            outermost = [
                path
                for index, path in enumerate(self._paths)
                if path.key.kind in kinds
                and not (path.is_helper or path.key.is_communication or path.totals.collective_ns)
                and (path.totals.count or path.totals.device_ns)
                and not any(self._paths[outer].key.kind in kinds for outer in self._enclosing(index))
            ]
            if outermost:
                balance = self._balance(outermost)
                if balance.clock == "host":
                    for rank, ns in rank_totals(self._collectives_in(outermost), self._report.ranks, "host").items():
                        balance.by_rank[rank] -= ns
                is_needed = SYMBOL in kinds and balance.is_uneven
                return balance, rank_totals(outermost, self._report.ranks, "count") if is_needed else {}
        return None, {}


def _describe(by: str, part: Any) -> dict[str, Any]:
    if by == "name":
        return {}
    if by == "module":
        return {"module": modules.common(part)}
    if by == "shape":
        return {"shape": part or None}
    if by == "line":
        return part._asdict() if part else dict.fromkeys(Site._fields)
    return dict(zip(("rank", "host", "pid", "thread"), part, strict=False))


def by_cost(row: Row) -> tuple[int, int, str, str]:
    return -row.device_ns, -(row.total_ns or 0), row.name, row.inside or ""


def summarized(report: AnyReport) -> AnyReport:
    summary = _Summary(report)
    rows = sorted(summary.rows(), key=by_cost)
    balance, launches = summary.work_by_rank()
    return dataclasses.replace(
        report,
        rows=[row for row in rows if row.kind not in UNNAMED],
        kernels=[row for row in rows if row.kind == SYMBOL],
        transfers=[row for row in rows if row.kind == TRANSFER],
        kernel_balance=balance,
        kernel_launches=launches,
    )


def regrouped(report: Report, by: str) -> list[Row]:
    """A row for each name, or each name and line, whatever range is around a kernel. Costliest first."""
    if report.by == by and not (report.kernels or report.transfers):
        return report.rows
    return sorted(_Summary(dataclasses.replace(report, by=by), split_unnamed=False).rows(), key=by_cost)


def without_helpers(report: AnyReport) -> AnyReport:
    if len(report.main_sources) == len(report.sources):
        return report
    places, paths = {ROOT: ROOT}, list[MergedPath]()
    for index, path in enumerate(report.paths):
        if not path.is_helper:
            places[index] = len(paths)
            paths.append(path.moved(places[path.parent], path.key))
    repeats = list(map(without_helpers, report.repeats))
    return summarized(dataclasses.replace(report, paths=paths, sources=report.main_sources, repeats=repeats))


def add_steady_rows(report: Report) -> None:
    """Ties each row of the whole run to its row in the steady steps, or to an empty one."""

    def identity(row: Row) -> tuple[Any, ...]:
        return row.key, row.inside, "module" in row.part and frozenset(row.modules), *row.part.values()

    if report.steady and report.steady.loop:
        steady, absent = {identity(row): row for row in report.steady.all_rows}, Row(name="", kind="", steps=1)
        for row in report.all_rows:
            row.steady = steady.get(identity(row), absent)


def _renamed_names(old: Names, folded: dict[Key, Key]) -> Names:
    names = Names(old.labels, dict(old.frameworks), {}, {}, old.domains, studies=old.studies)
    names.folded = {key: folded.get(family, family) for key, family in old.folded.items()} | folded
    for key, family in folded.items():
        if key in old.frameworks:
            names.frameworks.setdefault(family, old.frameworks[key])
    for key, metrics in old.weighted_metrics.items():
        names.add_metrics(folded.get(key, key), metrics)
    return names


def renamed(report: AnyReport, folded: dict[Key, Key]) -> AnyReport:
    """The report with its rows made anew, and these keys replaced by new ones wherever they stand."""
    if not folded:
        return summarized(report)

    def new(key: Key) -> Key:
        return folded.get(key, key)

    notes, (costs, instruction_notes) = report.notes, report.instruction_counters
    if members := {path.key for path in report.paths} & folded.keys():
        example = min(folded[key].name for key in members)
        notes = [*notes, f"{len(members)} numbered labels are folded, as in `{example}`; --no-fold keeps them apart."]
    costs = [entry._replace(kernel=new(entry.kernel)) for entry in costs]
    return summarized(
        dataclasses.replace(
            report,
            names=_renamed_names(report.names, folded),
            paths=[path.moved(path.parent, new(path.key)) for path in report.paths],
            gaps=[gap._replace(after=new(gap.after), before=new(gap.before)) for gap in report.gaps],
            measured_regions=inside.summed(report.measured_regions, new),
            instruction_counters=inside.Counters(costs, instruction_notes),
            repeats=[renamed(repeat, folded) for repeat in report.repeats],
            steady=report.steady and renamed(report.steady, folded),
            notes=notes,
        )
    )
