"""The sections of a 64-bit, little-endian ELF file."""

import mmap
import os
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from nvtxbridge import _messages
from nvtxbridge._compression import import_zstd

Bytes = bytes | mmap.mmap
DAMAGED = (*_messages.DAMAGED, struct.error, zlib.error)
"""What reading a damaged file raises, here and in the other modules."""

_HEADER = struct.Struct("<32xQQ6xHHHHH")
_SECTION = struct.Struct("<IIQ8xQQI")
_SEGMENT = struct.Struct("<I12xQ")
_SYMBOL = struct.Struct("<6xHQ8x")
_RELOCATIONS = {".rel": struct.Struct("<Q4xI"), ".rela": struct.Struct("<Q4xIq")}
_COMPRESSION = struct.Struct("<I20x")
_NO_BITS, _NOTE, _LOAD, _COMPRESSED, _ZLIB, _BUILD_ID, _IN_FIRST_SECTION = 8, 7, 1, 0x800, 1, 3, 0xFFFF


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    offset: int
    size: int
    link: int


def string_at(data: Bytes, offset: int) -> bytes:
    end = data.find(b"\0", offset)
    if end < 0:
        raise ValueError("a string has no end")
    return data[offset:end]


def _unzstd(data: bytes) -> bytes:
    zstd = import_zstd()
    try:
        return bytes(zstd.decompress(data))
    except zstd.ZstdError as error:
        raise ValueError(error) from error


class Elf:
    def __init__(self, data: Bytes) -> None:
        if data[:6] != b"\x7fELF\2\1":
            raise ValueError("it is no 64-bit ELF file")
        self._data = data
        segments, sections, segment_size, segment_count, size, count, names = _HEADER.unpack_from(data)
        self._segments = range(segments, segments + segment_size * segment_count, segment_size or 1)

        def section(number: int) -> _Section:
            return _Section(*_SECTION.unpack_from(data, sections + number * size))

        self._sections: dict[str, list[_Section]] = {}
        self._names: list[str] = []
        if sections and size:
            text = section(section(0).link if names == _IN_FIRST_SECTION else names).offset
            for found in map(section, range(count or section(0).size)):
                self._names.append(os.fsdecode(string_at(data, text + found.name)))
                if found.type != _NO_BITS:
                    self._sections.setdefault(self._names[-1], []).append(found)

    @classmethod
    def open(cls, file: str) -> "Elf":
        with open(file, "rb") as opened:
            return cls(mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ))

    def has(self, name: str) -> bool:
        return name in self._sections or f".z{name[1:]}" in self._sections

    def _content(self, section: _Section) -> bytes:
        data = self._data[section.offset : section.offset + section.size]
        if section.flags & _COMPRESSED:
            decompress = zlib.decompress if _COMPRESSION.unpack_from(data)[0] == _ZLIB else _unzstd
            return decompress(data[_COMPRESSION.size :])
        return data

    def sections(self, name: str) -> list[bytes]:
        """Decompressed. An object file may have several of one name."""
        older = (self._content(section) for section in self._sections.get(f".z{name[1:]}", ()))
        return [*map(self._content, self._sections.get(name, ())), *(zlib.decompress(data[12:]) for data in older)]

    def section(self, name: str) -> bytes:
        return b"".join(self.sections(name))

    def size_of(self, name: str) -> int:
        return sum(section.size for section in self._sections.get(name, ()))

    def relocations(self, name: str) -> Iterator[tuple[int, str, int]]:
        """Each place in the section that points into another, that other's name, and what is to be added there."""
        symbols = self.section(".symtab")
        for prefix, layout in _RELOCATIONS.items():
            for place, symbol, *addend in layout.iter_unpack(self.section(prefix + name)):
                target, value = _SYMBOL.unpack_from(symbols, symbol * _SYMBOL.size)
                if target < len(self._names):
                    yield place, self._names[target], value + sum(addend)

    @property
    def load_address(self) -> int:
        segments = (_SEGMENT.unpack_from(self._data, offset) for offset in self._segments)
        return next((int(address) for kind, address in segments if kind == _LOAD), 0)

    @property
    def build_id(self) -> str:
        notes = (section for sections in self._sections.values() for section in sections if section.type == _NOTE)
        for data in map(self._content, notes):
            while len(data) >= 16:
                name_size, size, kind = struct.unpack_from("<III", data)
                start = 12 + -(-name_size // 4) * 4
                if kind == _BUILD_ID and data[12:start] == b"GNU\0":
                    return data[start : start + size].hex()
                data = data[start + -(-size // 4) * 4 :]
        return ""
