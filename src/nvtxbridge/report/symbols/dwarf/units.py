"""Compilation units, and the entries that describe their functions and variables."""

import functools
import os
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from nvtxbridge.report.symbols.dwarf import forms
from nvtxbridge.report.symbols.dwarf.elf import string_at
from nvtxbridge.report.symbols.dwarf.forms import Cursor
from nvtxbridge.report.symbols.dwarf.line_tables import LineTable

# Tags.
PARAMETER, INLINED, FUNCTION, VARIABLE = 0x05, 0x1D, 0x2E, 0x34
# Attributes. Where there are several, the others are GNU's from before the standard had one.
NAME, LOW_PC, RANGES, DECL_FILE, DECL_LINE, CALL_FILE, CALL_LINE = 0x03, 0x11, 0x55, 0x3A, 0x3B, 0x58, 0x59
ORIGINS, LINKAGE_NAMES, _DWO_NAMES, _ADDR_BASES = (0x31, 0x47), (0x6E, 0x2007), (0x76, 0x2130), (0x73, 0x2133)
_STMT_LIST, _HIGH_PC, _COMP_DIR, _STR_OFFSETS_BASE, _RNGLISTS_BASE = 0x10, 0x12, 0x1B, 0x72, 0x74
_GNU_DWO_ID, _GNU_RANGES_BASE = 0x2131, 0x2132
_COMPILE, _SKELETON, _SPLIT = 1, 4, 5
_END, _BASE_ADDRESSX, _STARTX_ENDX, _STARTX_LENGTH, _OFFSET_PAIR, _BASE_ADDRESS, _START_END, _START_LENGTH = range(8)
_LAST_ADDRESS = 2**64 - 1
_ABSENT: tuple[int, Any] = (0, 0)

Sections = Callable[[str], bytes]
"""Gives a section by the name that it has in a binary, such as .debug_str."""
Entry = dict[int, tuple[int, Any]]
"""The form and the value of each attribute."""


class Shape(NamedTuple):
    """What DWARF calls an abbreviation."""

    tag: int
    attributes: dict[int, tuple[int, int | None]]
    """The form of each, and its value if all such entries have the same."""
    skip: Callable[[bytes, int], "re.Match[bytes] | None"] | None
    """Matches the values. That passes an entry many times faster than reading it."""


@functools.lru_cache(1 << 12)
def _skipper(used: tuple[int, ...], offset_size: int) -> Callable[[bytes, int], "re.Match[bytes] | None"] | None:
    patterns = {form: b".{%d}" % size for form, size in forms.SIZES[offset_size].items()}
    patterns |= dict.fromkeys(forms.UNSIGNED, rb"[\x80-\xff]*[\0-\x7f]") | {forms.STRING: rb"[^\0]*\0"}
    return re.compile(b"".join(map(patterns.__getitem__, used)), re.S).match if patterns.keys() >= {*used} else None


def _shapes(cursor: Cursor) -> Iterator[tuple[int, Shape]]:
    while code := cursor.unsigned():
        tag, _has_children, attributes = cursor.unsigned(), cursor.fixed(1), {}
        while (pair := (cursor.unsigned(), cursor.unsigned())) != (0, 0):
            attributes[pair[0]] = pair[1], cursor.signed() if pair[1] == forms.IMPLICIT_CONST else None
        skip = _skipper(tuple(form for form, _ in attributes.values()), cursor.offset_size)
        yield code, Shape(tag, attributes, skip)


class Unit:
    """A split unit has its entries and strings in a file of its own. Its addresses and lines stay with its skeleton."""

    def __init__(self, section: Sections, start: int, skeleton: "Unit | None" = None) -> None:
        self._section, self._start, self._skeleton = section, start, skeleton
        cursor = Cursor(section(".debug_info"), start)
        self.end = cursor.end_of_unit()
        self._version, self._offset_size = cursor.fixed(2), cursor.offset_size
        kind = cursor.fixed(2) & 0xFF if self._version >= 5 else _COMPILE
        self._unread_shapes = _shapes(
            Cursor(section(".debug_abbrev"), cursor.fixed(self._offset_size), self._offset_size)
        )
        self._shapes: dict[int, Shape] = {}
        cursor.at += 0 if self._version >= 5 else 1  # the size of an address
        self.dwo_id = cursor.fixed(8) if kind in (_SKELETON, _SPLIT) else None
        self._first = cursor.at
        self.root = self.entry(self._first) if kind in (_COMPILE, _SKELETON, _SPLIT) else {}
        if _GNU_DWO_ID in self.root:
            self.dwo_id = self.root[_GNU_DWO_ID][1]

    def _shape(self, code: int) -> Shape:
        """Of most units only the first entry is read, so their other shapes are not."""
        if code not in self._shapes:
            for found, shape in self._unread_shapes:
                self._shapes[found] = shape
                if found == code:
                    break
        return self._shapes[code]

    def _cursor(self, section: str, at: int) -> Cursor:
        return Cursor(self._section(section), at, self._offset_size)

    def entry(self, at: int) -> Entry:
        cursor = self._cursor(".debug_info", at)
        attributes = self._shape(cursor.unsigned()).attributes.items()
        return {name: (form, cursor.value(form) if same is None else same) for name, (form, same) in attributes}

    def walk(self, tags: Collection[int]) -> Iterator[tuple[int, Shape]]:
        """Where each entry with one of these tags is, each before those in it."""
        cursor = self._cursor(".debug_info", self._first)
        data = cursor.data
        while (start := cursor.at) < self.end:
            if not (code := cursor.unsigned()):
                continue
            shape = self._shapes.get(code) or self._shape(code)
            if shape.tag in tags:
                yield start, shape
            if shape.skip and (values := shape.skip(data, cursor.at)):
                cursor.at = values.end()
            else:
                for form, _ in shape.attributes.values():
                    cursor.value(form)

    def origin_of(self, entry: Entry) -> Entry:
        """The entry that this one is an instance or the definition of. Empty if this unit has none."""
        form, value = next((entry[name] for name in ORIGINS if name in entry), _ABSENT)
        if form in forms.LOCAL_REFERENCES:
            return self.entry(self._start + value)
        return self.entry(value) if form == forms.REF_ADDR and self._first <= value < self.end else {}

    def _number(self, *names: int, default: int = 0) -> int:
        return next((int(self.root[name][1]) for name in names if name in self.root), default)

    def text(self, entry: Entry, *names: int) -> str:
        """Of the first of these attributes that it has."""
        form, value = next((entry[name] for name in names if name in entry), _ABSENT)
        if form in forms.STRX:
            base = self._number(_STR_OFFSETS_BASE, default=2 * self._offset_size if self._version >= 5 else 0)
            offsets = self._cursor(".debug_str_offsets", base + value * self._offset_size)
            form, value = forms.STRP, offsets.fixed(self._offset_size)
        if form in (forms.STRP, forms.LINE_STRP):
            return os.fsdecode(
                string_at(self._section(".debug_str" if form == forms.STRP else ".debug_line_str"), value)
            )
        return os.fsdecode(value) if form == forms.STRING else ""

    @property
    def folder(self) -> str:
        """Where the compiler ran."""
        return self.text(self.root, _COMP_DIR)

    @property
    def dwo_name(self) -> str:
        return self.text(self.root, *_DWO_NAMES)

    @functools.cached_property
    def line_table(self) -> LineTable:
        if self._skeleton:
            return self._skeleton.line_table
        return LineTable(self._section, self.root[_STMT_LIST][1], self.folder)

    def _indexed(self, index: int) -> int:
        unit = self._skeleton or self
        return unit._cursor(".debug_addr", unit._number(*_ADDR_BASES) + 8 * index).fixed(8)

    def _address(self, form: int, value: int) -> int:
        return self._indexed(value) if form in forms.ADDRX else value

    @functools.cached_property
    def _base(self) -> int:
        return self._address(*(self._skeleton or self).root.get(LOW_PC, (forms.ADDR, 0)))

    def _old_ranges(self, offset: int) -> Iterator[tuple[int, int]]:
        offset += self._skeleton._number(_GNU_RANGES_BASE) if self._skeleton else 0
        cursor, base = (self._skeleton or self)._cursor(".debug_ranges", offset), self._base
        while (pair := (cursor.fixed(8), cursor.fixed(8))) != (0, 0):
            if pair[0] == _LAST_ADDRESS:
                base = pair[1]
            elif base or not self._base:
                yield base + pair[0], base + pair[1]

    def _new_ranges(self, form: int, offset: int) -> Iterator[tuple[int, int]]:
        if form == forms.RNGLISTX:
            table = self._number(_RNGLISTS_BASE, default=12 if self._offset_size == 4 else 20)
            offset = table + self._cursor(".debug_rnglists", table + offset * self._offset_size).fixed(
                self._offset_size
            )
        cursor, base = self._cursor(".debug_rnglists", offset), self._base
        while (kind := cursor.fixed(1)) != _END:
            if kind == _OFFSET_PAIR:
                low, high = base + cursor.unsigned(), base + cursor.unsigned()
                if base or self._base == base:
                    yield low, high
                continue
            low = self._indexed(cursor.unsigned()) if kind < _OFFSET_PAIR else cursor.fixed(8)
            if kind in (_BASE_ADDRESSX, _BASE_ADDRESS):
                base = low
            elif kind in (_STARTX_LENGTH, _START_LENGTH):
                yield low, low + cursor.unsigned()
            else:
                yield low, self._indexed(cursor.unsigned()) if kind == _STARTX_ENDX else cursor.fixed(8)

    def ranges(self, entry: Entry) -> list[tuple[int, int]]:
        """The addresses of its code, without that which the linker has dropped and moved to address 0."""
        found: Iterator[tuple[int, int]] | list[tuple[int, int]] = []
        if RANGES in entry:
            found = self._new_ranges(*entry[RANGES]) if self._version >= 5 else self._old_ranges(entry[RANGES][1])
        elif LOW_PC in entry and _HIGH_PC in entry:
            low, (form, high) = self._address(*entry[LOW_PC]), entry[_HIGH_PC]
            found = [(low, self._address(form, high) if form == forms.ADDR or form in forms.ADDRX else low + high)]
        return [(low, high) for low, high in found if low > 1]


def units_of(section: Sections, skeleton: Unit | None = None) -> Iterator[Unit]:
    """Without those that hold only types."""
    start = 0
    while start < len(section(".debug_info")):
        unit = Unit(section, start, skeleton)
        start = unit.end
        if unit.root:
            yield unit
