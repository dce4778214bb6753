"""Finds a source file that is not where the debug information says, as after -ffile-prefix-map.

Many files have one name, so a candidate counts only if its content agrees with what the compiler recorded.
"""

import collections
import contextlib
import filecmp
import hashlib
import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from nvtxbridge import _sources
from nvtxbridge.report.symbols import debug_files
from nvtxbridge.report.symbols.dwarf import units
from nvtxbridge.report.symbols.dwarf.units import Unit

_MOST_NEIGHBOURS = 100
_FEWEST_NAMES, _ENOUGH_NAMES, _AGREEMENT = 2, 50, 0.9
_NAME = re.compile(r"(?!operator\b|this$)[A-Za-z]\w*")  # the compiler's own begin with an underscore

Declarations = set[tuple[int, str]]
"""A line, and a name that it declares."""


def _neighbours(folder: str) -> Iterator[str]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        yield from sorted(entry.path for entry in itertools.islice(entries, _MOST_NEIGHBOURS) if entry.is_dir())


def candidates(module: str, recorded: str) -> list[list[str]]:
    """In groups, the likeliest first: under the chosen folders, around the binary, and in the folders beside those."""
    above = [*debug_files.folders_above(module), os.path.abspath(os.curdir)]
    beside = [neighbour for folder in {*above[:2], above[-1]} for neighbour in _neighbours(folder)]
    endings = debug_files.endings(recorded)
    groups = (
        [os.path.join(folder, ending) for ending in endings for folder in folders]
        for folders in (debug_files.chosen_folders(), above, beside)
    )
    return [found for group in groups if (found := list(filter(os.path.isfile, dict.fromkeys(group))))]


def _declarations(unit: Unit, files: Mapping[int, str]) -> dict[str, Declarations]:
    found: dict[str, Declarations] = {path: set() for path in files.values()}
    for start, shape in unit.walk((units.FUNCTION, units.VARIABLE, units.PARAMETER)):
        if shape.attributes.keys() >= {units.NAME, units.DECL_FILE, units.DECL_LINE}:
            entry = unit.entry(start)
            if path := files.get(entry[units.DECL_FILE][1]):
                if name := _NAME.match(unit.text(entry, units.NAME)):
                    found[path].add((entry[units.DECL_LINE][1], name[0]))
                if min(map(len, found.values())) >= _ENOUGH_NAMES:
                    break
    return found


def _declares(file: str, declarations: Declarations) -> bool:
    """Not all need agree, since a macro may make up a name."""
    lines = _sources.read(file) or []
    agreed = sum(name in re.findall(r"\w+", lines[line - 1]) for line, name in declarations if 0 < line <= len(lines))
    return agreed >= max(_FEWEST_NAMES, _AGREEMENT * len(declarations))


def _has_md5(file: str, md5: bytes) -> bool:
    with contextlib.suppress(OSError):
        return hashlib.md5(Path(file).read_bytes(), usedforsecurity=False).digest() == md5
    return False


def _only(groups: Iterable[list[str]]) -> str | None:
    """Of the first group that has any. Two versions of a file may both agree, and then it could be either."""
    first, *others = next(filter(None, groups), [""])
    return first if first and all(filecmp.cmp(first, other, shallow=False) for other in others) else None


def verified(wanted: Mapping[str, list[list[str]]], using: Iterable[tuple[Unit, Collection[str]]]) -> dict[str, str]:
    """Takes the candidates of each recorded path, and the units with the paths that each has lines in."""
    sums: dict[str, bytes] = {}
    declared: dict[str, Declarations] = collections.defaultdict(set)
    for unit, paths in using:
        files = {number: file for number, file in unit.line_table.files.items() if file.path in paths}
        sums |= {file.path: file.md5 for file in files.values() if file.md5}
        unsure = {n: f.path for n, f in files.items() if f.path not in sums and len(declared[f.path]) < _ENOUGH_NAMES}
        for path, declarations in _declarations(unit, unsure).items() if unsure else ():
            declared[path] |= declarations

    def agrees(path: str, file: str) -> bool:
        return _has_md5(file, sums[path]) if path in sums else _declares(file, declared[path])

    found = {
        path: _only([file for file in group if agrees(path, file)] for group in groups)
        for path, groups in wanted.items()
    }
    return {path: file for path, file in found.items() if file}
