"""What the page tells of a name's launches: their callers, their instances and the GPU's own kernels."""

import collections
from collections.abc import Iterator
from typing import Any

from nvtxbridge._messages import decode, printable
from nvtxbridge.report.model import modules
from nvtxbridge.report.model.keys import SYMBOL, Context, Key, Site, place_of
from nvtxbridge.report.model.measures import Row
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.writers.html import commands

_MOST_STACKS, _MOST_CALLERS = 8, 6


def _places(sites: tuple[Site, ...]) -> list[str]:
    return [printable(place_of(site)) for site in sites]


def _stack(site: Site, context: Context) -> tuple[str, ...]:
    """Outermost first. The user's own line is never left out."""
    callers = context.callers[:_MOST_CALLERS]
    further = (context.own,) if context.own and context.own not in callers else ()
    return tuple(_places((site, *callers, *further))[::-1])


def _stacks(report: Report) -> dict[Key, list[list[Any]]]:
    costs: dict[Key, collections.Counter[tuple[tuple[str, ...], str]]] = collections.defaultdict(collections.Counter)
    for path, own in zip(report.paths, modules.of_paths(report.paths, report.names.frameworks), strict=True):
        if not (path.site and path.site.file and path.totals.cost_ns):
            continue
        context = path.site.context
        if context.callers or context.through or context.is_compiled:
            facts = [f"through {', '.join(_places(context.through[::-1]))}"] if context.through else []
            facts += [f"fused with {', '.join(_places(context.fused))}"] if context.fused else []
            facts += [f"in {modules.without_indices(modules.title(own))}"] if context.modules else []
            facts += ["backward"] if context.is_backward else []
            costs[path.key][_stack(path.site, context), printable("; ".join(facts))] += path.totals.cost_ns
    return {key: [[*stack, ns] for stack, ns in own.most_common(_MOST_STACKS)] for key, own in costs.items()}


def _gpu_kernels(report: Report, row: Row) -> Iterator[list[Any]]:
    for name, (times, ns) in row.gpu_kernels:
        yield [printable(name), printable(decode(report.names.labels.get(Key(name, SYMBOL), b""))), times, ns]


def of(report: Report, split: Report, rows: list[Row]) -> Iterator[dict[str, Any]]:
    """For each row. `split` has a row for each instance."""
    stacks, of_labels = _stacks(report), collections.defaultdict(list)
    parts = [row for row in split.rows if row.instance_of]
    for part, options in zip(parts, commands.ncu_options(split, parts), strict=True):
        of_labels[part.instance_of, part.kind].append([printable(part.name), part.count, part.cost_ns, options])
    for row in rows:
        found = {
            "stacks": stacks.get(row.key),
            "instances": of_labels.get(row.key),
            "gpu_kernels": row.symbols and list(_gpu_kernels(report, row)),
        }
        yield {name: value for name, value in found.items() if value}
