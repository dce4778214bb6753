"""What a recording holds beside its ranges: the process, counters, memory, device regions and notes."""

import math
import struct
from collections.abc import Iterator
from pathlib import Path

from nvtxbridge import _constants as c
from nvtxbridge._messages import decode
from nvtxbridge.report.model import workloads
from nvtxbridge.report.model.inside import DeviceRegion
from nvtxbridge.report.model.keys import Key
from nvtxbridge.report.model.process import MOST_RANKS, Allocations, Counter, Memory, Source
from nvtxbridge.report.readers.bridge import device_regions, memory
from nvtxbridge.report.readers.bridge.losses import Note
from nvtxbridge.report.readers.recording import layout
from nvtxbridge.report.readers.recording.tree import Tree

_FLAG_NOTES = {
    c.TIMELINE_CUT: Note(
        "the timeline ends early, at its size limit or on a full disk. That does not affect counts and totals.", False
    ),
    c.TOTALS_CUT: Note("the file could not grow, so names that were new after that are missing.", True),
    c.TREE_CUT: Note(
        "the call tree was full, so some ranges show outside their parents. That does not affect totals by name.", False
    ),
}


def source_of(file: layout.File) -> Source:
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
        ranks=header.ranks if header.ranks <= MOST_RANKS else 0,
        synced=file.has(c.SYNCED),
        every=header.every or (None if file.has(c.SAMPLED) else 1),  # the first release stored only the flag
        is_worker=file.has(c.MAY_END_ABRUPTLY),
        is_finished=file.has(c.FINISHED),
        uses_gpu=file.has(c.USED_GPU) if knows_of_gpu else None,
        origin_ns=header.origin_unix_ns,
        timeline_end_ns=file.since_origin(header.timeline_end) if header.timeline_end else None,
    )


def describe(path: Path) -> Source:
    with layout.opened(path) as file:
        return source_of(file)


def _as_double(bits: int) -> float:
    value: float = struct.unpack("<d", bits.to_bytes(8, "little"))[0]
    return value if math.isfinite(value) else 0.0


def counters_of(tree: Tree, nodes: bytes) -> dict[str, Counter]:
    found: dict[str, Counter] = {}
    for index in tree.counters:
        node, name = layout.NODE.at(nodes, index * layout.NODE.size), tree.keys[index].name
        old = found.get(name, Counter(0, math.inf, -math.inf))
        least, most = min(_as_double(node.min), old.min), max(_as_double(node.max), old.max)
        found[name] = Counter(old.samples + node.count, least, most)
    return found


def memory_of(file: layout.File, tree: Tree) -> list[Memory]:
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


def device_regions_of(file: layout.File) -> dict[int, DeviceRegion]:
    return device_regions.by_id(
        device_regions.Stored(found.id, found.parent, found.every, found.count, found.cycles, text)
        for found, text in file.with_text(c.DEVICE_REGION_CHUNK, layout.DEVICE_REGION)
    )


def _notes_on_ending(file: layout.File, still_open: list[Key]) -> Iterator[Note]:
    names = list(dict.fromkeys(key.name for key in still_open))
    uncounted = f"Ranges that were open are not counted: {', '.join(names[:3])}{', ...' * (len(names) > 3)}."
    if file.has(c.FINISHED):
        if names:
            yield Note(f"a thread still ran when the recording ended. {uncounted}", False)
    elif names or not file.has(c.MAY_END_ABRUPTLY):
        cut_short = "the process was killed, left by _exit, or still runs; it is read up to its last whole range."
        yield Note(f"{cut_short} {uncounted}" if names else cut_short, bool(names))


def notes_of(file: layout.File, tree: Tree, still_open: list[Key]) -> Iterator[Note]:
    for note, text in file.with_text(c.NOTE_CHUNK, layout.NOTE):
        yield Note(decode(text), bool(note.is_loss), note.count)
    if tree.has_unknown_kinds:
        yield Note("it has kinds of event that only a newer nvtxbridge knows; they show by number.", False)
    if any(tree.keys[index].name == workloads.UNKNOWN.title for index in tree.work):
        yield Note(
            "its shapes keep changing, and the rows that had no room for them have no flops and moved_bytes.", False
        )
    yield from _notes_on_ending(file, still_open)
    yield from (note for flag, note in _FLAG_NOTES.items() if file.has(flag))
    yield from (Note(text, False) for text in tree.all_sites.notes)
