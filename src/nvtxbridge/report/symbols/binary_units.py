"""The compilation units that hold a binary's addresses, for what `symbolic` does not tell."""

import functools
import os
from collections.abc import Collection, Iterator, Mapping

from nvtxbridge.report.model.keys import Site
from nvtxbridge.report.symbols import debug_files, moved_sources
from nvtxbridge.report.symbols.dwarf import inline_chains, split
from nvtxbridge.report.symbols.dwarf.elf import Elf
from nvtxbridge.report.symbols.dwarf.units import Unit, units_of


class BinaryUnits:
    """All addresses count from the binary's first segment."""

    def __init__(self, module: str, debug_file: str) -> None:
        elf = Elf.open(debug_file)
        self._module, self._start = module, elf.load_address
        self._units = list(units_of(functools.cache(elf.section)))
        self._finder = split.Finder(debug_files.packages(module, debug_file))
        self._whole = functools.cache(self._find_whole)

    def _dwo_files(self, skeleton: Unit) -> list[str]:
        recorded = os.path.normpath(os.path.join(skeleton.folder, skeleton.dwo_name))
        return debug_files.dwo_files(self._module, recorded)

    def _find_whole(self, unit: Unit) -> Unit | None:
        return self._finder.find(unit, self._dwo_files(unit)) if unit.dwo_name else unit

    def _holding(self, offsets: Collection[int]) -> Iterator[tuple[Unit, list[int]]]:
        """Several units may have an inline function. The linker keeps the first one's."""
        left = sorted(offset + self._start for offset in offsets)
        for unit in self._units:
            if left and (inside := inline_chains.within(left, unit.ranges(unit.root))):
                left = [address for address in left if address not in inside]
                yield unit, sorted(inside)

    def split_chains(self, offsets: Collection[int]) -> tuple[dict[int, list[Site]], dict[int, list[str]]]:
        """The inline chains in split units. For the addresses whose .dwo file is missing, where it was looked for."""
        chains: dict[int, list[Site]] = {}
        missing: dict[int, list[str]] = {}
        for skeleton, addresses in self._holding(offsets):
            if skeleton.dwo_name and (unit := self._whole(skeleton)):
                chains |= {at - self._start: chain for at, chain in inline_chains.of(unit, addresses).items()}
            elif skeleton.dwo_name:
                missing |= dict.fromkeys((at - self._start for at in addresses), self._dwo_files(skeleton))
        return chains, missing

    def sources(self, candidates: Mapping[str, list[list[str]]], paths: Mapping[int, set[str]]) -> dict[str, str]:
        """The candidate that is each recorded path. `paths` tells which addresses have lines in which."""
        using = (
            (whole, set[str]().union(*(paths[address - self._start] for address in addresses)))
            for unit, addresses in self._holding(paths)
            if (whole := self._whole(unit))
        )
        return moved_sources.verified(candidates, using)
