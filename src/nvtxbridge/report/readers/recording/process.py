"""A recording as a process. Its totals come from the call tree that the library keeps, where that can tell them."""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from nvtxbridge import _constants as c
from nvtxbridge.report.model.histogram import rounded_tick
from nvtxbridge.report.model.process import CallPath, Process, Since, Source
from nvtxbridge.report.readers.bridge import device_regions, losses
from nvtxbridge.report.readers.recording import layout, records, wall_time
from nvtxbridge.report.readers.recording.totals import Sum
from nvtxbridge.report.readers.recording.tree import Outline, Tree

if TYPE_CHECKING:
    from nvtxbridge.report.trace.tables import Trace

BY_TIMELINE = ("thread", "shape")
"""The splits that the totals cannot tell."""
_MOST_TREES = 32
_MOST_FIGURES = 1 << 16
_MOST_SHORT_BYTES, _MOST_SHORT_PATHS = 8 << 20, 20_000
_UNNESTED = (
    "the timeline is not whole, so regions in tasks, generators and greenlets stand at the top of the tree, and their "
    "self times include what ran inside them."
)
_PARTIAL = (
    "--from, --by thread and --by shape count the timeline, so they miss what came after its end. "
    "Record with a higher --limit."
)


def _has_task_regions(tree: Tree) -> bool:
    return any(key.kind == "region" for key in itertools.compress(tree.keys, tree.shared))


def _range_bytes(file: layout.File, tree: Tree, nodes: layout.Columns) -> int:
    """Those of the timeline, without the marks of work, which are quick to set aside."""
    marks = sum(map(nodes["count"].__getitem__, tree.work)) if tree.work else 0
    return file.bytes_in(c.EVENT_CHUNK) - marks * layout.EVENT.size


def _is_short(file: layout.File, tree: Tree, nodes: layout.Columns) -> bool:
    is_small = (
        _range_bytes(file, tree, nodes) <= _MOST_SHORT_BYTES and len(tree.keys) - len(tree.work) <= _MOST_SHORT_PATHS
    )
    return is_small and not file.has(c.TIMELINE_CUT)


def _from_timeline(file: layout.File, tree: Tree, process: Process) -> "Trace":
    from nvtxbridge.report.readers.recording import timeline  # late: it needs NumPy

    if file.has(c.TIMELINE_CUT):
        process.losses.append(_PARTIAL)
    process.source.elapsed, process.source.knows_wall_time, process.gaps = None, True, ()
    return timeline.of(file, tree, process)


class _Totals(NamedTuple):
    process: Process
    header: Any
    tree: Tree
    nodes: layout.Columns
    histograms: bytes


class Reader:
    """Unless the rows are split by process, it adds up ranks that have the same tree. That is many times quicker
    than handing each one's paths over. Such a process has no paths; they come from `take_sums`."""

    def __init__(
        self, by: str = "name", since: Since | None = None, skip_frames: re.Pattern[str] | None = None
    ) -> None:
        self._by, self._since, self._skip_frames = by, since, skip_frames
        self._trees: dict[object, Tree] = {}
        self._waiting: dict[int, _Totals] = {}
        self._sums: dict[object, Sum] = {}
        self._figures = 0

    def read_alone(self, path: Path) -> "Trace | Process":
        found = self._read(path, with_timeline=True)
        assert found
        if isinstance(found, Process):
            self.add_up([found], may_join=False)
        return found

    def read_totals(self, path: Path) -> Process | None:
        """The process gets its figures from `add_up`. None if only the timeline can tell them."""
        found = self._read(path, with_timeline=False)
        return found if isinstance(found, Process) else None

    def _read(self, path: Path, with_timeline: bool) -> "Trace | Process | None":
        with layout.opened(path) as file:
            source, stored = records.source_of(file), file.table(c.NODE_CHUNK, layout.NODE)
            identity = (outline := Outline.of(file, stored), path.parent, source.run, file.has(c.FINISHED))
            known = self._trees.get(identity)
            tree = known or Tree(file, outline, source, self._skip_frames)
            nodes = layout.Columns(layout.NODE, stored[: len(tree.keys) * layout.NODE.size])
            source.marker, source.has_short_timeline = tree.marker, _is_short(file, tree, nodes)
            process = Process(source, counters=records.counters_of(tree, stored), metadata=tree.metadata)
            process.memory = records.memory_of(file, tree)
            if not known:
                process.labels, process.frameworks = dict(tree.labels), dict(tree.frameworks)
            still_open = list(itertools.compress(tree.keys, nodes["open_since"]))
            losses.add_to(process, records.notes_of(file, tree, still_open), tree.all_sites.by_id)
            device_regions.add_to(process, records.device_regions_of(file), self._since)
            wall_time.measure(file, tree, nodes, process)
            # The tree cannot tell what ran inside a start/end range, or when all threads were outside their ranges.
            lacks_nesting = source.elapsed and source.elapsed.unmarked_ns is None
            if (
                self._since
                or self._by in BY_TIMELINE
                or (lacks_nesting and not still_open and not file.has(c.TIMELINE_CUT | c.TREE_CUT))
            ):
                return _from_timeline(file, tree, process) if with_timeline else None
            if lacks_nesting and _has_task_regions(tree):
                process.notes.append(_UNNESTED)
            histograms = file.table(c.HISTOGRAM_CHUNK, layout.HISTOGRAM)
            self._waiting[id(process)] = _Totals(process, file.header, tree, nodes, histograms)
        self._trees[identity] = tree
        return process

    def add_up(self, processes: Iterable[Process], may_join: bool = True) -> None:
        """Call it once they have their roles."""
        waiting = (self._waiting.pop(id(process), None) for process in processes)
        for process, header, tree, nodes, histograms in filter(None, waiting):
            source, tick, counts = process.source, rounded_tick(header.ns_per_tick), nodes["count"]
            if may_join and self._by in ("name", "line", "module"):
                settings = (source.every, source.synced, source.knows_wall_time, source.is_helper)
                # A range that never ended is a path of its own, so the ranks must agree on those too.
                alike = (id(tree), tick, settings, bytes(map(bool, counts)))
                total = self._sums.get(alike) or self._sums.setdefault(alike, Sum(tree, source, tick))
                total.add(header, source.rank, nodes, histograms)
                self._figures += len(counts)
            else:
                (total := Sum(tree, source, tick)).add(header, source.rank, nodes, histograms)
                process.paths = total.paths()

    @property
    def is_full(self) -> bool:
        return self._figures > _MOST_FIGURES or len(self._trees) > _MOST_TREES

    def take_sums(self) -> Iterator[tuple[Source, list[CallPath]]]:
        sums, self._sums, self._trees, self._figures = self._sums, {}, {}, 0
        return ((total.source, total.paths()) for total in sums.values())
