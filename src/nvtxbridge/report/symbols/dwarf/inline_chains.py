"""The functions that an address lies in, and the lines through which they were inlined."""

import bisect
import itertools

from nvtxbridge.report.model.keys import Site
from nvtxbridge.report.symbols.dwarf import units
from nvtxbridge.report.symbols.dwarf.units import Entry, Unit

_MOST_ORIGINS = 8


def within(addresses: list[int], ranges: list[tuple[int, int]]) -> set[int]:
    """Takes the addresses in their order."""
    spans = (
        addresses[bisect.bisect_left(addresses, low) : bisect.bisect_left(addresses, high)] for low, high in ranges
    )
    return set(itertools.chain.from_iterable(spans))


def _name(unit: Unit, entry: Entry) -> str:
    """Mangled, where the compiler says how."""
    name = ""
    for _ in range(_MOST_ORIGINS):
        if mangled := unit.text(entry, *units.LINKAGE_NAMES):
            return mangled
        name, entry = name or unit.text(entry, units.NAME), unit.origin_of(entry)
    return name


def _scopes(unit: Unit, addresses: list[int]) -> dict[int, list[Entry]]:
    """Outermost first."""
    found: dict[int, list[Entry]] = {}
    for start, shape in unit.walk((units.FUNCTION, units.INLINED)):
        if units.LOW_PC in shape.attributes or units.RANGES in shape.attributes:
            entry = unit.entry(start)
            for address in within(addresses, unit.ranges(entry)):
                if shape.tag == units.FUNCTION:
                    found[address] = [entry]
                elif address in found:
                    found[address].append(entry)
    return found


def of(unit: Unit, addresses: list[int]) -> dict[int, list[Site]]:
    """Innermost first. Takes the addresses in their order."""
    scopes, table = _scopes(unit, addresses), unit.line_table
    chains: dict[int, list[Site]] = {}
    for address, (file, line) in table.lines_at(sorted(scopes)).items():
        chains[address] = []
        for entry in reversed(scopes[address]):
            chains[address].append(Site(file, line, _name(unit, entry)))
            caller = table.files.get(entry.get(units.CALL_FILE, (0, -1))[1])
            file, line = (caller.path, entry.get(units.CALL_LINE, (0, 0))[1]) if caller else ("", 0)
    return chains
