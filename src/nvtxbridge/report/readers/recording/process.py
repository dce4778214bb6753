"""A recording as a process. Its totals come from the call tree that the library keeps, where that can tell them."""

import dataclasses
import functools
import itertools
import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from nvtxbridge import _constants as c
from nvtxbridge._messages import decode
from nvtxbridge.report.model.histogram import rounded_tick
from nvtxbridge.report.model.inside import DeviceRegion, Pass
from nvtxbridge.report.model.process import Allocations, CallPath, Counter, Key, Memory, Process, Since, Source
from nvtxbridge.report.readers import device_regions, losses, memory
from nvtxbridge.report.readers.losses import Note
from nvtxbridge.report.readers.recording import layout, wall_time
from nvtxbridge.report.readers.recording.totals import Sum
from nvtxbridge.report.readers.recording.tree import Outline, Tree

if TYPE_CHECKING:
    from nvtxbridge.report.model.timeline import Batch

_MOST_TREES = 32
_MOST_FIGURES = 1 << 16
_MOST_RECOUNTED_BYTES = 32 << 20
_MOST_RANKS = 1 << 20  # beyond this the missing ones are not listed, which would take gigabytes
_UNNESTED = (
    "the timeline is not whole, so regions in tasks, generators and greenlets stand at the top of the tree, and their "
    "self times include what ran inside them."
)
_FLAG_NOTES = {
    c.TIMELINE_CUT: Note(
        "the timeline ends early, at its size limit or on a full disk. That does not affect counts and totals.", False
    ),
    c.TOTALS_CUT: Note("the file could not grow, so names that were new after that are missing.", True),
    c.TREE_CUT: Note(
        "the call tree was full, so some ranges show outside their parents. That does not affect totals by name.", False
    ),
}


def _timeline(path: Path, source: Source, since_ns: int | None = None) -> Iterator["Batch"]:
    from nvtxbridge.report.readers.recording import timeline  # late: it needs NumPy

    return timeline.read(path, source, since_ns)


def _source(file: layout.File) -> Source:
    header = file.header
    run, host, program = (decode(text.partition(b"\0")[0]) for text in (header.run, header.host, header.program))
    knows_of_gpu = header.every and file.has(c.FINISHED | c.MAY_END_ABRUPTLY | c.USED_GPU)
    return Source(
        file=str(file.path),
        format="recording",
        pid=header.pid,
        program=program,
        host=host,
        run=run,
        rank=header.rank if header.rank >= 0 else None,
        ranks=header.ranks if header.ranks <= _MOST_RANKS else 0,
        synced=file.has(c.SYNCED),
        sampled=file.has(c.SAMPLED),
        every=header.every or 1,
        is_finished=file.has(c.FINISHED),
        uses_gpu=file.has(c.USED_GPU) if knows_of_gpu else None,
        origin_ns=header.origin_unix_ns,
        timeline_end_ns=file.since_origin(header.timeline_end) if header.timeline_end else None,
    )


def describe(path: Path) -> Source:
    with layout.opened(path) as file:
        return _source(file)


def _as_double(bits: int) -> float:
    value: float = struct.unpack("<d", bits.to_bytes(8, "little"))[0]
    return value if math.isfinite(value) else 0.0


def _counters(tree: Tree, nodes: bytes) -> dict[str, Counter]:
    found: dict[str, Counter] = {}
    for index in tree.counters:
        node, name = layout.NODE.at(nodes, index * layout.NODE.size), tree.keys[index].name
        old = found.get(name, Counter(0, math.inf, -math.inf))
        least, most = min(_as_double(node.min), old.min), max(_as_double(node.max), old.max)
        found[name] = Counter(old.samples + node.count, least, most)
    return found


def _memory(file: layout.File, tree: Tree) -> list[Memory]:
    owners = {owner.id: (owner, decode(text)) for owner, text in file.with_text(c.OWNER_CHUNK, layout.OWNER)}
    entries = []
    for owner, label in owners.values():
        if owner.space in owners:
            space, space_name = owners[owner.space]
            has_changed = owner.account_peak_number == space.account_peak_number
            at_peak = owner.account_at_peak if has_changed else owner.account_held
            leaked = owner.account_held if file.has(c.SPACES_CLOSED) else 0
            site = tree.all_sites.by_id.get(owner.site)
            entries.append(
                (space_name, Allocations(label, owner.account_times, owner.account_again, at_peak, leaked, site))
            )
    return memory.spaces(entries)


def _device_regions(file: layout.File) -> dict[int, DeviceRegion]:
    return device_regions.by_id(
        device_regions.Stored(found.id, found.parent, found.every, found.count, found.cycles, text)
        for found, text in file.with_text(c.DEVICE_REGION_CHUNK, layout.DEVICE_REGION)
    )


def _passes(path: Path) -> list[Pass]:
    with layout.opened(path) as file:
        stored = layout.DEVICE_PASS.all_in(file.table(c.DEVICE_PASS_CHUNK, layout.DEVICE_PASS))
        return device_regions.passes(_device_regions(file), stored)


def _notes_on_ending(file: layout.File, still_open: list[Key]) -> Iterator[Note]:
    names = list(dict.fromkeys(key.name for key in still_open))
    uncounted = f"Ranges that were open are not counted: {', '.join(names[:3])}{', ...' * (len(names) > 3)}."
    if file.has(c.FINISHED):
        if names:
            yield Note(f"a thread still ran when the recording ended. {uncounted}", False)
    elif names or not file.has(c.MAY_END_ABRUPTLY):
        cut_short = "the process was killed, left by _exit, or still runs; it is read up to its last whole range."
        yield Note(f"{cut_short} {uncounted}" if names else cut_short, bool(names))


def _notes(file: layout.File, tree: Tree, still_open: list[Key]) -> Iterator[Note]:
    for note, text in file.with_text(c.NOTE_CHUNK, layout.NOTE):
        yield Note(decode(text), bool(note.is_loss), note.count)
    if tree.has_unknown_kinds:
        yield Note("it has kinds of event that only a newer nvtxbridge knows; they show by number.", False)
    yield from _notes_on_ending(file, still_open)
    yield from (note for flag, note in _FLAG_NOTES.items() if file.has(flag))
    yield from (Note(text, False) for text in tree.all_sites.notes)


def _has_task_regions(tree: Tree) -> bool:
    return any(key.kind == "region" for key in itertools.compress(tree.keys, tree.shared))


def _can_recount(file: layout.File, tree: Tree) -> bool:
    """A long timeline is slow to read. That is worth it for regions, whose self times would be wrong."""
    is_short = file.bytes_in(c.EVENT_CHUNK) <= _MOST_RECOUNTED_BYTES
    return not file.has(c.TIMELINE_CUT | c.TREE_CUT) and (is_short or _has_task_regions(tree))


class Reader:
    """Unless the rows are split by process, it adds up ranks that have the same tree. That is many times quicker
    than handing each one's paths over. Such a process has no paths; they come from `take_sums`."""

    def __init__(self, by: str = "name", since: Since | None = None) -> None:
        self._by, self._since = by, since
        self._trees: dict[object, Tree] = {}
        self._sums: dict[object, Sum] = {}
        self._figures = 0

    def read(self, path: Path) -> Process:
        with layout.opened(path) as file:
            source, records = _source(file), file.table(c.NODE_CHUNK, layout.NODE)
            identity = (outline := Outline.of(file, records), path.parent, source.run, file.has(c.FINISHED))
            known = self._trees.get(identity)
            tree = known or Tree(file, outline, source)
            nodes = layout.Columns(layout.NODE, records[: len(tree.keys) * layout.NODE.size])
            process = Process(
                source, counters=_counters(tree, records), memory=_memory(file, tree), metadata=tree.metadata
            )
            if not known:
                process.labels, process.frameworks = tree.labels, tree.frameworks
            still_open = list(itertools.compress(tree.keys, nodes["open_since"]))
            losses.add_to(process, _notes(file, tree, still_open), tree.all_sites.by_id)
            device_regions.add_to(process, _device_regions(file), self._since)
            if process.device_regions and not self._since:
                source.passes = functools.partial(_passes, path.absolute())
            wall_time.measure(file, tree, nodes, process)
            # The tree cannot tell what ran inside a start/end range, or when all threads were outside their ranges.
            lacks_nesting = source.elapsed and source.elapsed.unmarked_ns is None
            lacks_times = lacks_nesting and not still_open
            cutoff = None
            if self._since or self._by == "thread" or (lacks_times and _can_recount(file, tree)):
                from nvtxbridge.report.readers.recording import recount  # late: it needs NumPy

                cutoff = recount.from_timeline(file, tree, process, self._since)
            else:
                if lacks_nesting and _has_task_regions(tree):
                    process.notes.append(_UNNESTED)
                self._add_up(file, tree, nodes, process)
        if not known:
            self._trees[identity] = tree
        whole_path = path.absolute()
        source.timeline = functools.partial(
            _timeline, whole_path, dataclasses.replace(source, file=str(whole_path)), cutoff
        )
        return process

    def _add_up(self, file: layout.File, tree: Tree, nodes: layout.Columns, process: Process) -> None:
        source, histograms = process.source, file.table(c.HISTOGRAM_CHUNK, layout.HISTOGRAM)
        tick, counts = rounded_tick(file.header.ns_per_tick), nodes["count"]
        if self._by in ("name", "line"):
            # A range that never ended is a path of its own, so the ranks must agree on those too.
            alike = (
                id(tree),
                tick,
                source.sampled,
                source.every,
                source.synced,
                bytes(map(bool, counts)),
                source.knows_wall_time,
            )
            total = self._sums.get(alike) or self._sums.setdefault(alike, Sum(tree, source, tick))
            total.add(file.header, source.rank, nodes, histograms)
            self._figures += len(counts)
        else:
            (total := Sum(tree, source, tick)).add(file.header, source.rank, nodes, histograms)
            process.paths = total.paths()

    @property
    def is_full(self) -> bool:
        return self._figures > _MOST_FIGURES or len(self._trees) > _MOST_TREES

    def take_sums(self) -> Iterator[tuple[Source, list[CallPath]]]:
        sums, self._sums, self._trees, self._figures = self._sums, {}, {}, 0
        return ((total.source, total.paths()) for total in sums.values())
