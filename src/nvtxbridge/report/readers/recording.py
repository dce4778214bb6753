"""The bridge's own recordings; docs/formats.md has the layout. Totals come from the call tree that the library
keeps, so a table never reads the timeline."""

import functools
import math
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from nvtxbridge._messages import Error, decode
from nvtxbridge._native import ALL_KINDS, COUNTER_KINDS
from nvtxbridge.report.model.process import CallPath, Counter, Key, Process, Source, Totals

if TYPE_CHECKING:
    from nvtxbridge.report.model.timeline import Batch

MAGIC = b"NVTXBREC"
SUFFIX = ".nvtxrec"
VERSION = 1

_HEADER = struct.Struct("<8sIIQQQQdIii4x96s64s64s")
HEADER_BYTES = _HEADER.size
_CHUNK = struct.Struct("<III116x")
_TEXT = struct.Struct("<IIIII")
_NODE = struct.Struct("<IIIIQQQQQQQQQ40x")
_TEXT_CHUNK, _NODE_CHUNK, EVENT_CHUNK = 1, 2, 3
FIRST_NODE = 16
_FINISHED, _SAMPLED, _SYNCED = 1, 16, 32
_MOST_RANKS = 1 << 20  # beyond this the missing ones are not listed, which would take gigabytes
_FLAG_NOTES = {
    2: "the timeline ends early, at its size limit or on a full disk; counts and totals are exact.",
    4: "the file could not grow, so names that were new after that are missing.",
    8: "the call tree was full, so some ranges show outside their parents; totals per name are exact.",
}


class Header(NamedTuple):
    magic: bytes
    version: int
    flags: int
    first_chunk: int
    size: int
    origin_ticks: int
    origin_unix_ns: int
    ns_per_tick: float
    pid: int
    rank: int
    ranks: int
    run: bytes
    host: bytes
    program: bytes


class Node(NamedTuple):
    key: Key
    shared: bool


def _damaged(file: Path, what: str) -> Error:
    return Error(f"{file} is damaged: {what}")


def read_header(file: Path, opened: BinaryIO) -> Header:
    data = opened.read(_HEADER.size)
    version = int.from_bytes(data[8:12], "little")
    if len(data) >= 12 and version > VERSION:
        raise Error(f"{file} has format version {version}, and this nvtxbridge reads up to {VERSION}: upgrade it")
    if len(data) < _HEADER.size:
        raise Error(f"{file} is cut off inside its header")
    header = Header(*_HEADER.unpack(data))
    sensible = version > 0 and 0 < header.ns_per_tick < 1e4
    if not sensible or not _HEADER.size <= header.first_chunk <= header.size:
        raise _damaged(file, "its header makes no sense")
    return header


def _timeline(file: Path) -> Iterator["Batch"]:
    from nvtxbridge.report.readers import recording_timeline

    return recording_timeline.read(file)


def _source(file: Path, header: Header) -> Source:
    run, host, program = (decode(text.partition(b"\0")[0]) for text in header[-3:])
    return Source(
        file=str(file),
        format="recording",
        pid=header.pid,
        program=program,
        host=host,
        run=run,
        rank=header.rank if header.rank >= 0 else None,
        ranks=header.ranks if header.ranks <= _MOST_RANKS else 0,
        synced=bool(header.flags & _SYNCED),
        sampled=bool(header.flags & _SAMPLED),
        origin_ns=header.origin_unix_ns,
        timeline=functools.partial(_timeline, file.absolute()),
    )


def describe(file: Path) -> Source:
    with file.open("rb") as opened:
        return _source(file, read_header(file, opened))


def read_chunks(file: Path, opened: BinaryIO, header: Header, wanted: int) -> Iterator[bytes]:
    present = os.fstat(opened.fileno()).st_size
    if present < header.size:
        raise Error(f"{file} is cut off: it has {present} of its {header.size} bytes")
    offset = header.first_chunk
    while offset + _CHUNK.size <= header.size:
        opened.seek(offset)
        sort, size, used = _CHUNK.unpack(opened.read(_CHUNK.size))
        if not _CHUNK.size + used <= size <= header.size - offset:
            raise _damaged(file, f"the chunk at byte {offset} has an impossible size")
        if sort == wanted:
            yield opened.read(used)
        offset += size


def _texts(file: Path, chunks: Iterator[bytes]) -> Iterator[tuple[int, int, list[bytes]]]:
    for chunk in chunks:
        at = 0
        while at + _TEXT.size <= len(chunk):
            number, kind, *lengths = _TEXT.unpack_from(chunk, at)
            at += _TEXT.size
            if at + sum(lengths) > len(chunk) or kind >= len(ALL_KINDS):
                raise _damaged(file, "a name makes no sense")
            strings = []
            for length in lengths:
                strings.append(chunk[at : at + length])
                at += length
            at += -at % 4
            yield number, kind, strings


def _as_double(bits: int) -> float:
    value: float = struct.unpack("<d", bits.to_bytes(8, "little"))[0]
    return value if math.isfinite(value) else 0.0


def read_tree(file: Path, opened: BinaryIO, header: Header) -> tuple[Process, list[Node]]:
    process = Process(_source(file, header))
    # Nodes before names: a program that still runs writes each name before the first node that uses it.
    chunks = list(read_chunks(file, opened, header, _NODE_CHUNK))
    keys = {}
    for number, kind, (name, label, framework) in _texts(file, read_chunks(file, opened, header, _TEXT_CHUNK)):
        if number == 0:
            process.metadata[decode(name)] = decode(label)
            continue
        key = keys[number] = Key(decode(name), ALL_KINDS[kind])
        process.frameworks[key] = decode(framework)
        if label:
            process.labels[key] = label

    nodes: list[Node] = []
    places = {0: -1}
    records = b"".join(chunk[: len(chunk) - len(chunk) % _NODE.size] for chunk in chunks)
    for number, parent, name_id, shared, count, least, most, *sums in _NODE.iter_unpack(records):
        if name_id not in keys and not header.flags & _FINISHED:
            break  # its name is in a chunk that was added after the header was read
        if number != FIRST_NODE + len(nodes) or parent not in places or name_id not in keys:
            raise _damaged(file, "its call tree makes no sense")
        key = keys[name_id]
        nodes.append(Node(key, bool(shared)))
        if key.kind in COUNTER_KINDS:
            process.counters[key.name] = Counter(count, _as_double(least), _as_double(most))
            continue
        total, own, copied = sums[3:] if count % 2 else sums[:3]
        totals = Totals(count=count, bytes=copied)
        totals.total_ns, totals.self_ns = round(total * header.ns_per_tick), round(own * header.ns_per_tick)
        if count:
            totals.min_ns, totals.max_ns = round(least * header.ns_per_tick), round(most * header.ns_per_tick)
        places[number] = len(process.paths)
        process.paths.append(CallPath(places[parent], key, totals))
    return process, nodes


def read(file: Path) -> Iterator[Process]:
    with file.open("rb") as opened:
        header = read_header(file, opened)
        process, _ = read_tree(file, opened, header)
    if not header.flags & _FINISHED:
        process.notes.append(
            "the process was killed, left by _exit, or still runs; it is read up to its last whole range."
        )
    process.notes += [note for flag, note in _FLAG_NOTES.items() if header.flags & flag]
    yield process
