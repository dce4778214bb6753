"""A recording's totals. They come from the call tree that the library keeps, so a table reads no timeline."""

import functools
import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nvtxbridge import _constants as c
from nvtxbridge._messages import decode
from nvtxbridge.report.model.process import CallPath, Counter, Key, Process, Source, Totals
from nvtxbridge.report.readers import losses
from nvtxbridge.report.readers.losses import Note
from nvtxbridge.report.readers.recording import layout
from nvtxbridge.report.readers.recording.tree import Tree

if TYPE_CHECKING:
    from nvtxbridge.report.model.timeline import Batch

_MOST_RANKS = 1 << 20  # beyond this the missing ones are not listed, which would take gigabytes
_FLAG_NOTES = {
    c.TIMELINE_CUT: Note(
        "the timeline ends early, at its size limit or on a full disk. That does not affect counts and totals.", False
    ),
    c.TOTALS_CUT: Note("the file could not grow, so names that were new after that are missing.", True),
    c.TREE_CUT: Note(
        "the call tree was full, so some ranges show outside their parents. That does not affect totals by name.", False
    ),
}


def _timeline(path: Path) -> Iterator["Batch"]:
    from nvtxbridge.report.readers.recording import timeline  # late: it needs NumPy

    return timeline.read(path)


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
        uses_gpu=file.has(c.USED_GPU) if knows_of_gpu else None,
        origin_ns=header.origin_unix_ns,
        timeline_end_ns=file.since_origin(header.timeline_end) if header.timeline_end else None,
        timeline=functools.partial(_timeline, file.path.absolute()),
    )


def describe(path: Path) -> Source:
    with layout.opened(path) as file:
        return _source(file)


def _as_double(bits: int) -> float:
    value: float = struct.unpack("<d", bits.to_bytes(8, "little"))[0]
    return value if math.isfinite(value) else 0.0


def _totals(node: Any, ns_per_tick: float) -> Totals:
    if node.count % 2:
        total, own, copied = node.sums_1_total, node.sums_1_self, node.sums_1_bytes
    else:
        total, own, copied = node.sums_0_total, node.sums_0_self, node.sums_0_bytes
    totals = Totals(count=node.count, bytes=copied)
    totals.total_ns, totals.self_ns = round(total * ns_per_tick), round(own * ns_per_tick)
    if node.count:
        totals.min_ns, totals.max_ns = round(node.min * ns_per_tick), round(node.max * ns_per_tick)
    return totals


def _notes_on_ending(file: layout.File, still_open: list[Key]) -> Iterator[Note]:
    names = list(dict.fromkeys(key.name for key in still_open))
    uncounted = f"Ranges that were open are not counted: {', '.join(names[:3])}{', ...' * (len(names) > 3)}."
    if file.has(c.FINISHED):
        if names:
            yield Note(f"a thread still ran when the recording ended. {uncounted}", False)
    elif names or not file.has(c.MAY_END_ABRUPTLY):
        cut_short = "the process was killed, left by _exit, or still runs; it is read up to its last whole range."
        yield Note(f"{cut_short} {uncounted}" if names else cut_short, bool(names))


def read(path: Path) -> Iterator[Process]:
    with layout.opened(path) as file:
        tree = Tree(file)
        notes = [Note(decode(text), bool(note.is_loss), note.count) for note, text in file.notes()]
    process = Process(_source(file), labels=tree.labels, frameworks=tree.frameworks, metadata=tree.metadata)
    places = {0: -1}
    for node, key in zip(tree.nodes, tree.keys, strict=True):
        if tree.is_counter(key):
            old = process.counters.get(key.name, Counter(0, math.inf, -math.inf))
            least, most = min(_as_double(node.min), old.min), max(_as_double(node.max), old.max)
            process.counters[key.name] = Counter(old.samples + node.count, least, most)
        elif node.parent not in places:
            raise file.damaged("its call tree makes no sense")
        else:
            places[node.id] = len(process.paths)
            process.paths.append(CallPath(places[node.parent], key, _totals(node, file.header.ns_per_tick)))
    if tree.has_unknown_kinds:
        notes.append(Note("it has kinds of event that only a newer nvtxbridge knows; they show by number.", False))
    notes += _notes_on_ending(file, [key for node, key in zip(tree.nodes, tree.keys, strict=True) if node.open_since])
    losses.add_to(process, [*notes, *(note for flag, note in _FLAG_NOTES.items() if file.has(flag))])
    yield process
