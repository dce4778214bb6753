"""Finds the unit that -gsplit-dwarf left out of a binary: in its .dwo file, or in a .dwp package of those."""

import contextlib
import functools
import os
import struct
from collections.abc import Iterable, Iterator

from nvtxbridge.report.symbols.dwarf.elf import DAMAGED, Elf
from nvtxbridge.report.symbols.dwarf.units import Unit, units_of

_COLUMNS = {1: ".debug_info", 3: ".debug_abbrev", 6: ".debug_str_offsets", 8: ".debug_rnglists"}


class _Package:
    def __init__(self, elf: Elf) -> None:
        self._section = functools.cache(lambda name: elf.section(f"{name}.dwo"))
        self._parts: dict[int, dict[str, slice]] = {}
        index = elf.section(".debug_cu_index")
        _, width, count, slots = struct.unpack_from("<4I", index)
        ids = struct.unpack_from(f"<{slots}Q", index, 16)
        rows = struct.unpack_from(f"<{slots}I", index, 16 + 8 * slots)
        table = struct.unpack_from(f"<{width * (1 + 2 * count)}I", index, 16 + 12 * slots)
        for dwo_id, row in zip(ids, rows, strict=True):
            cells = zip(table[:width], table[width * row :], table[width * (row + count) :], strict=False)
            if row:
                self._parts[dwo_id] = {_COLUMNS[n]: slice(at, at + size) for n, at, size in cells if n in _COLUMNS}

    def units(self, skeleton: Unit) -> Iterator[Unit]:
        if parts := self._parts.get(skeleton.dwo_id or 0):
            section = functools.cache(lambda name: self._section(name)[parts.get(name, slice(None))])
            yield from units_of(section, skeleton)


def _units_of_dwo(elf: Elf, skeleton: Unit) -> Iterator[Unit]:
    section = functools.cache(lambda name: elf.section(f"{name}.dwo"))
    return units_of(section, skeleton)


class Finder:
    """A file of another build has another id, so it is never taken."""

    def __init__(self, packages: Iterable[str]) -> None:
        self._packages: list[_Package] = []
        for file in filter(os.path.isfile, dict.fromkeys(packages)):
            with contextlib.suppress(OSError, *DAMAGED):
                self._packages.append(_Package(Elf.open(file)))

    def find(self, skeleton: Unit, files: Iterable[str]) -> Unit | None:
        places: list[_Package | str] = [*self._packages, *filter(os.path.isfile, files)]
        for place in places:
            with contextlib.suppress(OSError, *DAMAGED):
                units = _units_of_dwo(Elf.open(place), skeleton) if isinstance(place, str) else place.units(skeleton)
                if found := next((unit for unit in units if unit.dwo_id == skeleton.dwo_id), None):
                    return found
        return None
