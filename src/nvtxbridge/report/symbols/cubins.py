"""A GPU module's line table: the calls through which each instruction was inlined, and the files it was made from.

ncu-report gives only one line of such a chain. nvdisasm would not do either: when one helper is inlined twice in a row,
it lists the second call's instructions under the first call.
"""

import bisect
import collections
import contextlib
import functools
import itertools
from collections.abc import Iterable

from nvtxbridge.report.model.keys import Site
from nvtxbridge.report.symbols.dwarf.elf import DAMAGED, Elf
from nvtxbridge.report.symbols.dwarf.line_tables import File, LineTable

Chain = tuple[Site, ...]
"""Innermost first, with mangled functions."""

_CODE = ".text."


class Code:
    """One function's instructions, with those of the subroutines that were put behind it."""

    def __init__(self, size: int, rows: Iterable[tuple[int, Chain]]) -> None:
        self.size = size
        self._rows: dict[int, list[Chain]] = collections.defaultdict(list)
        for offset, chain in rows:
            self._rows[offset].append(chain)
        self._offsets = sorted(self._rows)

    def rows_at(self, offset: int) -> list[Chain]:
        """An instruction has a row for each call that begins with it, and for each statement before it that left no
        instruction. The last row is its own."""
        index = bisect.bisect_right(self._offsets, offset)
        return self._rows[self._offsets[index - 1]] if index and offset < self.size else []

    @property
    def chains(self) -> set[Chain]:
        return {rows[-1] for rows in self._rows.values()}


class Cubin:
    """What is damaged counts as missing."""

    def __init__(self, content: bytes) -> None:
        self.files: dict[str, File] = {}
        self.sizes: dict[str, int] = {}
        """Of each function that has lines, by its mangled name."""
        self._sequences: dict[str, list[tuple[LineTable, int, int]]] = collections.defaultdict(list)
        self.code = functools.cache(self._read_code)
        with contextlib.suppress(*DAMAGED):
            self._find_sequences(Elf(content + b"\0"))  # CuPy drops a module's last byte

    def _find_sequences(self, elf: Elf) -> None:
        """Each begins with an address, and the relocation of that tells its function."""
        section, tables = functools.cache(elf.section), list[LineTable]()
        while (start := tables[-1].end if tables else 0) < len(section(".debug_line")):
            tables.append(LineTable(section, start))
            self.files |= {file.path: file for file in tables[-1].files.values()}
        for before, table in itertools.pairwise(tables):  # nvlink joins the units' names, and does not tell the tables
            table.names_start = max(table.names_start, before.names_end)
        for place, target, offset in elf.relocations(".debug_line"):
            if target.startswith(_CODE):
                table = tables[bisect.bisect_right(tables, place, key=lambda table: table.end)]
                self._sequences[target.removeprefix(_CODE)].append((table, place, offset))
                self.sizes[target.removeprefix(_CODE)] = elf.size_of(target)

    def _read_code(self, function: str) -> Code:
        rows = []
        with contextlib.suppress(*DAMAGED):
            for table, place, offset in self._sequences.get(function, ()):
                chains: list[Chain] = [()]
                for row in table.sequence_at(place):
                    site = Site(table.files[row.file].path, row.line, table.function_of(row) or function)
                    chains.append((site, *chains[row.caller]))
                    rows.append((offset + row.address, chains[-1]))
            return Code(self.sizes.get(function, 0), rows)
        return Code(0, [])
