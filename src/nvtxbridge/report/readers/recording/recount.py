"""A recording's totals from its timeline, for the questions that its call tree cannot answer."""

import collections

import numpy as np

from nvtxbridge import _constants as c
from nvtxbridge.report.model.process import Process, Since
from nvtxbridge.report.readers import counting, nesting
from nvtxbridge.report.readers.arrays import NO_ROWS, joined, pick
from nvtxbridge.report.readers.call_paths import Frame, PathTable
from nvtxbridge.report.readers.nesting import Intervals
from nvtxbridge.report.readers.recording import layout, timeline
from nvtxbridge.report.readers.recording.tree import Tree

_PARTIAL = (
    "--from and --by thread count the timeline, so they miss what came after its end. Record with a higher --limit."
)


def _threads(file: layout.File, tree: Tree) -> dict[int, Intervals]:
    parts = collections.defaultdict(list)
    for thread, node, start, end, value in timeline.events(file, tree):
        ranges = Intervals(start, end, node, value.astype(np.int64))
        parts[thread].append(pick(ranges, ~np.isin(node, tree.counters)))
    return {thread: joined(pieces) for thread, pieces in parts.items()}


def from_timeline(file: layout.File, tree: Tree, process: Process, since: Since | None) -> int | None:
    """Gives the process its paths and its wall time, and returns the moment that `since` stands for."""
    threads, table, cutoff = _threads(file, tree), PathTable(), counting.EARLIEST
    if file.has(c.TIMELINE_CUT):
        process.losses.append(_PARTIAL)
    if since:
        named = [index for index, key in enumerate(tree.keys) if key.name == since.name]
        starts = (ranges.start[np.isin(ranges.code, named)] for ranges in threads.values())
        cutoff = counting.cutoff_at(since, np.concatenate([NO_ROWS, *starts]), process)
    process.source.elapsed, process.source.knows_wall_time, process.gaps = None, True, ()
    sums, is_shared = counting.Counting(table, process, cutoff), np.array(tree.shared, bool)
    is_region = np.array([key.kind == "region" for key in tree.keys], bool)
    for thread, ranges in threads.items():

        def place(parent: int, node: int, thread: int = thread) -> int:
            return table.place(parent, Frame(tree.keys[node], tree.sites[node]), thread)

        if len(ranges.start):
            nesting.put_in_order(ranges)
            spans = is_shared[ranges.code]
            loose = nesting.crossing(ranges.start, ranges.end, spans) if spans.any() else spans
            regions = np.flatnonzero(spans & ~loose & is_region[ranges.code])
            loose[regions] = nesting.of_other_tasks(pick(ranges, regions))
            for part in counting.nested(ranges, loose, place):
                sums.add(*part)
    sums.finish()
    return cutoff if since else None
