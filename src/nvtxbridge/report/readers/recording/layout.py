"""A recording's bytes as records. All that depends on the format's version is here."""

import collections
import contextlib
import functools
import os
import struct
from collections.abc import Iterable, Iterator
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
        self.places = {name: (code, offset) for name, code, offset in used}
        named: Any = collections.namedtuple(name, list(self.places))  # type: ignore[misc]
        self._make: Any = functools.partial(tuple.__new__, named)  # its _make, without a Python call for each record

    def at(self, data: bytes, offset: int = 0) -> Any:
        return self._make(self._struct.unpack_from(data, offset))

    def all_in(self, data: bytes) -> Iterator[Any]:
        return map(self._make, self._struct.iter_unpack(data))


class Columns(dict[str, list[int]]):
    """A table's fields by name, each unpacked when first used. That is far quicker than making each record."""

    def __init__(self, record: Record, data: bytes) -> None:
        self._record, self._data = record, data

    def __missing__(self, name: str) -> list[int]:
        code, offset = self._record.places[name]
        values = memoryview(self._data).cast(code)  # type: ignore[call-overload]
        self[name] = values[offset // values.itemsize :: self._record.size // values.itemsize].tolist()
        return self[name]


_HEADER, _CHUNK, _TEXT = map(Record, ("file_header", "chunk", "text_record"))
NODE, EVENT, HISTOGRAM, GAP = map(Record, ("node", "event_record", "histogram_record", "gap_record"))
NOTE, OWNER = Record("note_record"), Record("owner_record")
DEVICE_REGION, DEVICE_PASS = Record("device_region_record"), Record("device_pass_record")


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
    def _chunks(self) -> dict[int, list[tuple[int, int]]]:
        """Each one's offset and used bytes, by type."""
        present, end = os.fstat(self._opened.fileno()).st_size, self.header.size
        if present < end:
            raise Error(f"{self.path} is cut off: it has {present} of its {end} bytes")
        found: dict[int, list[tuple[int, int]]] = {}
        offset = self.header.first_chunk
        while offset + _CHUNK.size <= end:
            chunk = self._chunk_at(offset)
            found.setdefault(chunk.type, []).append((offset, chunk.used))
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
        for offset, used in self._chunks.get(chunk_type, ()):
            if self.has(c.FINISHED):
                self._opened.seek(offset + _CHUNK.size)
            else:
                used = self._chunk_at(offset).used
            yield self._opened.read(used)

    def table(self, chunk_type: int, record: Record) -> bytes:
        """All whole records of a type that has one size."""
        return b"".join(chunk[: len(chunk) - len(chunk) % record.size] for chunk in self.chunks(chunk_type))

    def bytes_in(self, chunk_type: int) -> int:
        return sum(used for _, used in self._chunks.get(chunk_type, ()))

    def texts(self, chunks: Iterable[bytes]) -> Iterator[tuple[int, int, bytes, bytes, bytes]]:
        """The id, the kind and three strings."""
        for chunk in chunks:
            at = 0
            while at + _TEXT.size <= len(chunk):
                number, kind, *lengths = _TEXT.at(chunk, at)
                first = at + _TEXT.size
                second = first + lengths[0]
                third = second + lengths[1]
                at = third + lengths[2]
                if at > len(chunk):
                    raise self.damaged("a name makes no sense")
                yield number, kind, chunk[first:second], chunk[second:third], chunk[third:at]
                at += -at % 4

    def with_text(self, chunk_type: int, record: Record) -> Iterator[tuple[Any, bytes]]:
        """Records that are followed by `length` bytes."""
        for chunk in self.chunks(chunk_type):
            at = 0
            while at + record.size <= len(chunk):
                found = record.at(chunk, at)
                at += record.size + found.length
                yield found, chunk[at - found.length : at]
                at += -at % 8


@contextlib.contextmanager
def opened(path: Path) -> Iterator[File]:
    with path.open("rb", buffering=0) as file:
        yield File(path, file)
