"""A recording's wall time and gaps, from its call tree."""

from collections.abc import Iterator

from nvtxbridge import _constants as c
from nvtxbridge.report.model.process import Elapsed, Gap, Process
from nvtxbridge.report.readers.recording.layout import GAP, Columns, File
from nvtxbridge.report.readers.recording.tree import Tree


def _gaps(records: bytes, tree: Tree, ns_per_tick: float) -> Iterator[Gap]:
    for gap in GAP.all_in(records):
        after, before = gap.after - c.FIRST_NODE, gap.before - c.FIRST_NODE
        if 0 <= after < len(tree.keys) and 0 <= before < len(tree.keys):
            yield Gap(tree.keys[after], tree.keys[before], gap.count, round(gap.total * ns_per_tick))


def _compiling_ticks(tree: Tree, nodes: Columns) -> int:
    """Threads may compile at once. Without the timeline, only each node's first start and last end show that."""
    count, starts, ends = (nodes[name] for name in ("count", "first_start", "last_end"))
    ended = sorted((index for index in tree.compilations if count[index]), key=starts.__getitem__)
    spanned = reach = 0
    for index in ended:
        spanned, reach = spanned + max(ends[index] - max(starts[index], reach), 0), max(reach, ends[index])
    return min(spanned, sum(nodes[f"sums_{count[index] % 2}_total"][index] for index in ended))


def measure(file: File, tree: Tree, nodes: Columns, process: Process) -> None:
    """The time in no range stays unknown if the outermost ranges may overlap."""
    source, scale = process.source, file.header.ns_per_tick
    names = ("count", "first_start", "last_end", "open_since", "sums_0_total", "sums_1_total")
    count, first_start, last_end, open_since, *totals = (nodes[name] for name in names)
    ended = [index for index in tree.ranges if count[index]]
    if not ended:
        return
    if not first_start[ended[0]]:
        source.knows_wall_time = False
        return
    still_open = [open_since[index] for index in tree.outermost if open_since[index]]
    begin, end = min([*map(first_start.__getitem__, ended), *still_open]), max(map(last_end.__getitem__, ended))
    unmarked = None
    if not (tree.has_spans or file.has(c.SEVERAL_THREADS)):
        marked = sum(totals[count[index] % 2][index] for index in tree.outermost)
        unmarked = round(max(end - begin - marked - sum(max(end - since, 0) for since in still_open), 0) * scale)
        process.gaps = _gaps(file.table(c.GAP_CHUNK, GAP), tree, scale)
    wall = max(end - begin, 0)
    compiling = min(_compiling_ticks(tree, nodes), wall)
    source.began_ns = source.origin_ns + file.since_origin(begin)
    source.elapsed = Elapsed(round(wall * scale), unmarked, round(compiling * scale))
