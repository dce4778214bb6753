"""Finds a profiled kernel among the report's modules, and with it the inline chain of each instruction."""

import functools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from nvtxbridge.report.model.keys import Site
from nvtxbridge.report.readers.ncu import file as ncu_file
from nvtxbridge.report.symbols.cubins import Chain, Code, Cubin
from nvtxbridge.report.symbols.dwarf.line_tables import File


def _is_same(own: Site, ncus: Site) -> bool:
    """ncu may have completed a relative path, or joined one of Windows in its own way."""
    return own.line == ncus.line and ncus.file.replace("\\", "/").endswith(own.file.replace("\\", "/").lstrip("./"))


def _chains(code: Code, start: int, lines: Mapping[int, Site]) -> dict[int, Chain]:
    """Empty unless this is the code that ran. Of an instruction's rows ncu shows the first, which need not be in the
    instruction's own chain. So its line must be in any of them, and that for every instruction."""
    chains = {}
    for address, site in lines.items():
        if start <= address < start + code.size:
            rows = code.rows_at(address - start)
            if not any(_is_same(chain[0], site) for chain in rows):
                return {}
            chains[address] = rows[-1]
    return chains


def _common(matches: Iterable[dict[int, Chain]]) -> dict[int, Chain]:
    """Several modules may have a kernel with one name and the same lines."""
    first, *others = list(filter(None, matches)) or [{}]
    return {at: chain for at, chain in first.items() if all(other.get(at) == chain for other in others)}


class Found(NamedTuple):
    files: Mapping[str, File]
    chains: dict[int, Chain]
    entries: list[int]
    """Where the kernel begins, and then the functions that were linked to it."""


class Modules:
    def __init__(self, plain: Path) -> None:
        self._plain = plain
        self._parsed = functools.cache(Cubin)

    @functools.cached_property
    def _contents(self) -> list[bytes]:
        return list(dict.fromkeys(ncu_file.cubins(self._plain)))

    def find(self, action: Any, lines: Mapping[int, Site]) -> Found:
        """`lines` has ncu's line of each address."""
        mangled, functions = action.name(action.NameBase_MANGLED), action.metric_by_name("launch__function_pcs")
        starts = [functions.as_uint64(i) for i in range(functions.num_instances())] if functions is not None else []
        starts = starts or [min(lines)]
        section = b".text.%b\0" % os.fsencode(mangled)
        found = [
            (cubin, start, chains)
            for cubin in (self._parsed(content) for content in self._contents if section in content)
            for start in starts
            if (chains := _chains(cubin.code(mangled), start, lines))
        ]
        if not found:
            return Found({}, {}, [])
        (cubin, kernel, _), chains = found[0], _common(chains for *_, chains in found)
        linked = [start for start in starts if start != kernel]  # with -rdc=true
        for start in linked:
            if start in lines:
                chains = _common(_chains(cubin.code(name), start, lines) for name in cubin.sizes) | chains
        return Found(cubin.files, chains, [kernel, *linked])
