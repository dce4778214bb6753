"""A recording's bytes as records. All that depends on the format's version is here."""

import collections
import contextlib
import functools
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from nvtxbridge import _constants as c
from nvtxbridge._messages import Error

MAGIC = c.RECORDING_MAGIC.encode()
SUFFIX = c.RECORDING_SUFFIX
HEADER_BYTES = 296  # the least that any release wrote; later fields are 0 in such a file


class Record:
    """One of the structs of c/sinks/recording/format.h."""

    def __init__(self, name: str) -> None:
        self.size, self.fields = c.STRUCTS[name]
        used = [field for field in self.fields if field[0] != "reserved"]
        codes = "<"
        for _, code, offset in used:
            codes += f"{offset - struct.calcsize(codes)}x{code}"
        self._struct = struct.Struct(f"{codes}{self.size - struct.calcsize(codes)}x")
        self._type: Any = collections.namedtuple(name, [field[0] for field in used])  # type: ignore[misc]

    def at(self, data: bytes, offset: int = 0) -> Any:
        return self._type._make(self._struct.unpack_from(data, offset))

    def all_in(self, data: bytes) -> Iterator[Any]:
        make = functools.partial(tuple.__new__, self._type)  # _make, without a Python call for each record
        return map(make, self._struct.iter_unpack(data[: len(data) - len(data) % self.size]))


_HEADER, _CHUNK, _TEXT, _NOTE = map(Record, ("file_header", "chunk", "text_record", "note_record"))
NODE, EVENT = Record("node"), Record("event_record")


class File:
    """Version 1 is the only one so far. Chunk types, flags and fields that a reader does not know are skipped."""

    def __init__(self, path: Path, opened: BinaryIO) -> None:
        self.path, self._opened = path, opened
        data = opened.read(_HEADER.size)
        version = int.from_bytes(data[8:12], "little")
        if len(data) >= 12 and version > c.RECORDING_VERSION:
            raise Error(
                f"{path} has format version {version}, and this nvtxbridge reads up to {c.RECORDING_VERSION}: "
                "upgrade it"
            )
        if len(data) < HEADER_BYTES:
            raise Error(f"{path} is cut off inside its header")
        first_chunk = _HEADER.at(data.ljust(_HEADER.size, b"\0")).first_chunk
        self.header = header = _HEADER.at(data[: max(first_chunk, HEADER_BYTES)].ljust(_HEADER.size, b"\0"))
        if not (version > 0 and 0 < header.ns_per_tick < 1e4 and HEADER_BYTES <= first_chunk <= header.size):
            raise self.damaged("its header makes no sense")

    def damaged(self, what: str) -> Error:
        return Error(f"{self.path} is damaged: {what}")

    def has(self, flag: int) -> bool:
        return bool(self.header.flags & flag)

    def since_origin(self, ticks: int) -> int:
        """In ns."""
        return round(min(max(ticks - self.header.origin_ticks, 0) * float(self.header.ns_per_tick), 2.0**61))

    @functools.cached_property
    def _offsets(self) -> dict[int, list[int]]:
        present, end = os.fstat(self._opened.fileno()).st_size, self.header.size
        if present < end:
            raise Error(f"{self.path} is cut off: it has {present} of its {end} bytes")
        found: dict[int, list[int]] = {}
        offset = self.header.first_chunk
        while offset + _CHUNK.size <= end:
            chunk = self._chunk_at(offset)
            found.setdefault(chunk.type, []).append(offset)
            offset += chunk.size
        return found

    def _chunk_at(self, offset: int) -> Any:
        self._opened.seek(offset)
        chunk = _CHUNK.at(self._opened.read(_CHUNK.size))
        if not _CHUNK.size + chunk.used <= chunk.size <= self.header.size - offset:
            raise self.damaged(f"the chunk at byte {offset} has an impossible size")
        return chunk

    def chunks(self, chunk_type: int) -> Iterator[bytes]:
        """As they are now: a program that still runs goes on filling them."""
        for offset in self._offsets.get(chunk_type, ()):
            yield self._opened.read(self._chunk_at(offset).used)

    def records(self, chunk_type: int, record: Record) -> list[Any]:
        return [found for chunk in self.chunks(chunk_type) for found in record.all_in(chunk)]

    def texts(self) -> Iterator[tuple[int, int, bytes, bytes, bytes]]:
        """The id, the kind and three strings."""
        for chunk in self.chunks(c.TEXT_CHUNK):
            at = 0
            while at + _TEXT.size <= len(chunk):
                text = _TEXT.at(chunk, at)
                first = at + _TEXT.size
                second = first + text.lengths_0
                third = second + text.lengths_1
                at = third + text.lengths_2
                if at > len(chunk):
                    raise self.damaged("a name makes no sense")
                yield text.id, text.kind, chunk[first:second], chunk[second:third], chunk[third:at]
                at += -at % 4

    def notes(self) -> Iterator[tuple[Any, bytes]]:
        for chunk in self.chunks(c.NOTE_CHUNK):
            at = 0
            while at + _NOTE.size <= len(chunk):
                note = _NOTE.at(chunk, at)
                at += _NOTE.size + note.length
                yield note, chunk[at - note.length : at]
                at += -at % 8


@contextlib.contextmanager
def opened(path: Path) -> Iterator[File]:
    with path.open("rb") as file:
        yield File(path, file)
