"""A unit's line table: its source files, and the line of an address."""

import bisect
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from nvtxbridge.report.symbols.dwarf import forms
from nvtxbridge.report.symbols.dwarf.elf import string_at
from nvtxbridge.report.symbols.dwarf.forms import Cursor

_PATH, _FOLDER, _TIME, _SIZE, _MD5 = range(1, 6)
_EXTENDED, _COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _SET_COLUMN = range(6)
_CONST_ADD_PC, _FIXED_ADVANCE_PC = 8, 9
_END_SEQUENCE, _SET_ADDRESS, _NVIDIA_INLINED_CALL, _NVIDIA_FUNCTION_NAME = 1, 2, 0x90, 0x91
_BEFORE_ADDRESS = 3  # the bytes of the instruction that sets it


class File(NamedTuple):
    """What the compiler did not record is 0 or empty."""

    path: str
    modified_s: int = 0
    size: int = 0
    md5: bytes = b""


class Row(NamedTuple):
    address: int
    file: int
    line: int
    column: int
    caller: int
    """In NVIDIA's tables, for inlined code: which row of the sequence calls it, counting from 1."""
    name: int


class LineTable:
    def __init__(self, section: Callable[[str], bytes], offset: int, folder: str = "") -> None:
        """`folder` is where the compiler ran."""
        self._section = section
        self._cursor = cursor = Cursor(section(".debug_line"), offset)
        self.end = cursor.end_of_unit()
        version = cursor.fixed(2)
        cursor.at += 2 if version >= 5 else 0  # the sizes of addresses
        length = cursor.fixed(cursor.offset_size)
        self._program = cursor.at + length
        self._instruction_size = cursor.fixed(1)
        cursor.at += 2 if version >= 4 else 1  # for VLIW, and for breakpoints
        self._line_base = (cursor.fixed(1) ^ 0x80) - 0x80
        self._line_range = cursor.fixed(1) or 1
        self._operands = [0, *(cursor.fixed(1) for _ in range(cursor.fixed(1) - 1))]
        self.files = dict(enumerate(self._files(folder)) if version >= 5 else enumerate(self._old_files(folder), 1))
        self.names_start = cursor.fixed(4) if self._program - cursor.at == 4 else 0
        """In NVIDIA's tables: where the names of its inlined functions begin in .debug_str."""

    def _old_files(self, folder: str) -> Iterator[File]:
        cursor = self._cursor
        folders = [folder, *(os.path.join(folder, os.fsdecode(name)) for name in iter(cursor.string, b""))]
        for name in iter(cursor.string, b""):
            path = os.path.join(folders[cursor.unsigned()], os.fsdecode(name))
            yield File(os.path.normpath(path), cursor.unsigned(), cursor.unsigned())

    def _entries(self) -> Iterator[tuple[str, dict[int, int]]]:
        cursor = self._cursor
        layout = [(cursor.unsigned(), cursor.unsigned()) for _ in range(cursor.fixed(1))]
        for _ in range(min(cursor.unsigned(), len(cursor.data))):
            entry = {content: cursor.value(form) for content, form in layout}
            path, form = entry.pop(_PATH), dict(layout)[_PATH]
            if form != forms.STRING:
                path = string_at(self._section(".debug_line_str" if form == forms.LINE_STRP else ".debug_str"), path)
            yield os.fsdecode(path), entry

    def _files(self, folder: str) -> Iterator[File]:
        first, *others = (path for path, _ in self._entries())
        folders = [first or folder, *(os.path.join(first or folder, path) for path in others)]
        for name, entry in self._entries():
            path = os.path.normpath(os.path.join(folders[entry.get(_FOLDER, 0)], name))
            md5 = entry[_MD5].to_bytes(16, "little") if entry.get(_MD5) else b""
            yield File(path, entry.get(_TIME) or 0, entry.get(_SIZE) or 0, md5)

    def _rows(self, start: int) -> Iterator[Row | None]:
        """None follows the row that ends a sequence."""
        cursor, first_special = Cursor(self._cursor.data, start), len(self._operands)
        address, file, line, column, caller, name = 0, 1, 1, 0, 0, 0
        while cursor.at < self.end:
            code = cursor.data[cursor.at]
            cursor.at += 1
            if code >= first_special:
                instructions, lines = divmod(code - first_special, self._line_range)
                address += instructions * self._instruction_size
                line += self._line_base + lines
                yield Row(address, file, line, column, caller, name)
            elif code == _COPY:
                yield Row(address, file, line, column, caller, name)
            elif code == _ADVANCE_PC:
                address += cursor.unsigned() * self._instruction_size
            elif code == _ADVANCE_LINE:
                line += cursor.signed()
            elif code == _SET_FILE:
                file = cursor.unsigned()
            elif code == _SET_COLUMN:
                column = cursor.unsigned()
            elif code == _CONST_ADD_PC:
                address += (255 - first_special) // self._line_range * self._instruction_size
            elif code == _FIXED_ADVANCE_PC:
                address += cursor.fixed(2)
            elif code == _EXTENDED:
                length = cursor.unsigned()
                end, code = cursor.at + length, cursor.fixed(1)
                if code == _SET_ADDRESS:
                    address = cursor.fixed(length - 1)
                elif code == _END_SEQUENCE:
                    yield from (Row(address, file, line, column, caller, name), None)
                    address, file, line, column, caller, name = 0, 1, 1, 0, 0, 0
                elif code == _NVIDIA_INLINED_CALL:
                    caller, name = cursor.unsigned(), cursor.unsigned()
                elif code == _NVIDIA_FUNCTION_NAME:
                    name = cursor.unsigned()
                cursor.at = end
            else:
                for _ in range(self._operands[code]):
                    cursor.unsigned()

    @property
    def rows(self) -> Iterator[Row]:
        return filter(None, self._rows(self._program))

    def sequence_at(self, first_address: int) -> list[Row]:
        """Takes the place in the section at which the sequence's first address is written."""
        return list(iter(self._rows(first_address - _BEFORE_ADDRESS).__next__, None))[:-1]

    def function_of(self, row: Row) -> str:
        """Mangled. Empty for a row that was not inlined."""
        return os.fsdecode(string_at(self._section(".debug_str"), self.names_start + row.name)) if row.caller else ""

    @property
    def names_end(self) -> int:
        last = max((row for row in self.rows if row.caller), key=lambda row: row.name, default=None)
        return self.names_start + (last.name + len(os.fsencode(self.function_of(last))) + 1 if last else 0)

    def lines_at(self, addresses: list[int]) -> dict[int, tuple[str, int]]:
        """Takes them in their order."""
        found = {}
        first = last = None
        for row in self._rows(self._program):
            if row and last and first and first.address:  # the linker moves the functions that it drops to address 0
                low, high = bisect.bisect_left(addresses, last.address), bisect.bisect_left(addresses, row.address)
                for address in addresses[low:high]:
                    found[address] = self.files[last.file].path, last.line
            first, last = row and (first or row), row
        return found
