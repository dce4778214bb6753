from collections.abc import Collection
from typing import TextIO

from nvtxbridge import _display
from nvtxbridge.report.model import instances
from nvtxbridge.report.model.inside import DeviceRegion
from nvtxbridge.report.model.measures import shared_ns
from nvtxbridge.report.model.report import Node, Report
from nvtxbridge.report.model.units import duration, percent
from nvtxbridge.report.writers import first_screen, inside, rows, summary
from nvtxbridge.report.writers.text import GAP, Screen

_DEEPEST_INDENT = 20


def _pruned(nodes: list[tuple[int, Node]], filter: str | None, kinds: Collection[str] | None) -> list[tuple[int, Node]]:
    """The nodes that match, with those around them."""
    names = {node.key.name for _, node in nodes}
    names = rows.matching(names, filter) if filter else names
    kept: list[tuple[int, Node]] = []
    for depth, node in reversed(nodes):
        is_parent = bool(kept) and depth < kept[-1][0]
        if is_parent or (node.key.name in names and (kinds is None or node.key.kind in kinds)):
            kept.append((depth, node))
    return kept[::-1]


def _figures(report: Report, nodes: list[Node]) -> dict[str, list[str]]:
    found = {
        "kind": [report.shown_kind(node.key) for node in nodes],
        "count": [str(node.count or node.gpu_count or "open") for node in nodes],
    }
    if report.has_host_times:
        found["total"] = [duration(None if node.total_ns is None else node.extent_ns) for node in nodes]
        found["self"] = [duration(node.self_ns) for node in nodes]
    parts, whole = [node.extent_ns for node in nodes], report.whole_ns or report.tree.extent_ns
    if report.has_gpu_times:
        parts, whole = [node.device_ns for node in nodes], report.whole_ns or report.device_ns
        found["gpu"] = list(map(duration, parts))
    shares = []
    for part, node in zip(parts, nodes, strict=True):
        own_whole = report.helpers_whole_ns if 0 < part <= node.helper_ns else whole
        shares.append(percent(shared_ns(part, node.helper_ns) / own_whole if own_whole else None))
    return found | {"share": shares}


def _add_regions(columns: dict[str, list[str]], nodes: list[tuple[int, Node]], regions: list[DeviceRegion]) -> None:
    """A kernel's regions go under the first of its nodes, though they are those of all its launches."""
    places = {node.key: (index + 1, depth) for index, (depth, node) in reversed(list(enumerate(nodes)))}
    blocks = []
    for kernel, own in inside.by_kernel(regions).items():
        place, depth = places.get(kernel, (len(nodes), 0))
        block = {
            "name": ["  " * (depth + len(region.path)) + region.name for region in own],
            "kind": ["inside"] * len(own),
        }
        block |= {heading: cells for heading, cells in inside.figures(own).items() if heading != "share"}
        block["of kernel"] = [percent(region.share) for region in own]
        if kernel not in places:
            title = {"name": kernel.name, "kind": kernel.kind}
            block = {name: [title.get(name, ""), *cells] for name, cells in block.items()}
        blocks.append((place, kernel not in places, block))
    for place, _, block in sorted(blocks, key=lambda entry: entry[:2])[::-1]:
        for heading in block:
            columns.setdefault(heading, [""] * len(columns["name"]))
        for heading, cells in columns.items():
            cells[place:place] = block.get(heading, [""] * len(block["name"]))


def write(
    report: Report,
    out: TextIO,
    full_names: bool = False,
    filter: str | None = None,
    kinds: Collection[str] | None = None,
) -> None:
    report = instances.split(report)
    screen, nodes = Screen(out), _pruned(list(report.walk()), filter, kinds)
    figures = _figures(report, [node for _, node in nodes])
    indents = ["  " * min(depth, _DEEPEST_INDENT) for depth, _ in nodes]
    names, dropped = _display.shown(node.key.name for _, node in nodes)
    if full_names:
        names, dropped = {row.name: row.full_name for row in report.all_rows}, []
    first_screen.write_opening(screen, report, names)
    titles = [
        indent + names.get(node.key.name, node.key.name) for indent, (_, node) in zip(indents, nodes, strict=True)
    ]
    if screen.width and not full_names:
        room = screen.width - sum(max(map(len, [heading, *cells])) + len(GAP) for heading, cells in figures.items())
        for indent in set(indents):
            own = [index for index, other in enumerate(indents) if other == indent]
            short = _display.cut(
                {titles[index].removeprefix(indent) for index in own}, names.values(), room - len(indent)
            )
            for index in own:
                titles[index] = indent + short[titles[index].removeprefix(indent)]
    columns = {"name": titles, **figures}
    if report.measured_regions:
        _add_regions(columns, nodes, inside.selected(report.device_regions, filter, kinds))
    screen.table(list(columns), list(columns.values()))
    screen.paragraph([*summary.closing(report), *summary.on_dropped(dropped)], "dim")
