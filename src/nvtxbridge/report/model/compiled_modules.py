"""Rows for the modules of compiled code. They have no ranges, so their figures are those of their kernels."""

import collections
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.model import modules
from nvtxbridge.report.model.keys import UNNAMED
from nvtxbridge.report.model.measures import Row, merged
from nvtxbridge.report.model.paths import MergedPath
from nvtxbridge.report.model.process import ROOT
from nvtxbridge.report.model.report import Report

_WORK = (*KERNEL_KINDS, *UNNAMED, "copy")


class Modules(NamedTuple):
    rows: list[Row]
    nested: list[tuple[str, str, int]]
    """A module, one directly inside it, and the time of that."""


def _is_compiled_work(path: MergedPath) -> bool:
    return path.site is not None and path.site.context.is_compiled and path.key.kind in _WORK


def _is_module(path: MergedPath, report: Report) -> bool:
    return report.names.frameworks.get(path.key) != "torch.compile" and path.key.kind == "region"


def _row(report: Report, name: str, paths: list[MergedPath]) -> Row:
    row = Row(name=name, kind="region", whole_ns=report.whole_ns, **merged([path.totals for path in paths]))
    row.count, row.gpu_count, row.self_ns = 0, None, None  # how often a module ran is unknown
    row.steps = sum(source.steps for source in report.sources)
    row.in_backward_ns = sum(path.totals.cost_ns for path in paths if path.site and path.site.context.is_backward)
    return row


def of(report: Report, of_paths: Sequence[tuple[str, ...]]) -> Modules:
    """A kernel that fuses several modules counts in a row of their own, and in the modules around them all."""
    members, nested = collections.defaultdict(list), collections.Counter[tuple[str, str]]()
    for path, own in zip(report.paths, of_paths, strict=True):
        if not (own and path.totals.cost_ns and _is_compiled_work(path)):
            continue
        around = list(report.chain(path))[1:]
        if any(map(_is_compiled_work, around)):
            continue
        outer = modules.common(own)
        chain = [*(modules.enclosing(outer) if outer else ()), *([modules.title(sorted(own))] if own[1:] else ())]
        regions = {name for each in around for name in modules.enclosing(each.key.name) if _is_module(each, report)}
        chain = [name for name in chain if name not in regions]
        for name in chain:
            members[name].append(path)
        parent = [] if path.parent == ROOT else [around[0].key.name]
        for pair in itertools.pairwise([*parent, *chain]):
            nested[pair] += path.totals.cost_ns
    rows = [_row(report, name, paths) for name, paths in members.items()]
    return Modules(rows, [(*pair, ns) for pair, ns in nested.items()])
