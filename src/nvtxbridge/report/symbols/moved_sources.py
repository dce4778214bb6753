"""Finds a source file that is not where the debug information says, as after -ffile-prefix-map.

Many files have one name, so a candidate counts only if its content agrees with what the compiler recorded.
"""

import collections
import contextlib
import filecmp
import functools
import hashlib
import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from nvtxbridge import _sources
from nvtxbridge.report.symbols import debug_files
from nvtxbridge.report.symbols.dwarf import units
from nvtxbridge.report.symbols.dwarf.line_tables import File
from nvtxbridge.report.symbols.dwarf.units import Unit

_MOST_NEIGHBOURS = 30
_FEWEST_NAMES, _FEWEST_COLUMNS, _ENOUGH_NAMES, _AGREEMENT = 2, 8, 50, 0.9
_NAME = re.compile(r"(?!operator\b|this$)[A-Za-z]\w*")  # the compiler's own begin with an underscore

Marks = set[tuple[int, str | int]]
"""A line, and a name that it declares or a column in which something begins."""


def _neighbours(folder: str) -> Iterator[str]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        folders = (entry.path for entry in entries if entry.is_dir(follow_symlinks=False))
        yield from sorted(itertools.islice(folders, _MOST_NEIGHBOURS))


def candidates(module: str, paths: Iterable[str]) -> dict[str, list[list[str]]]:
    """In groups, the likeliest first: in the chosen folders, around the binary, and in the folders beside those."""
    above = [*debug_files.folders_above(module), os.path.abspath(os.curdir)]
    beside = [neighbour for folder in {*above[:2], above[-1]} for neighbour in _neighbours(folder)]
    exists = functools.cache(os.path.exists)  # paths share their folders, and a cluster's file system is slow

    def found_in(folders: list[str], path: str) -> list[str]:
        places = ((folder, ending) for ending in debug_files.endings(path) for folder in folders)
        files = (os.path.join(*place) for place in places if exists(os.path.join(place[0], place[1].split(os.sep)[0])))
        return list(filter(os.path.isfile, dict.fromkeys(files)))

    groups = (debug_files.chosen_folders(), above, beside)
    found = {path: [found_in(folders, path) for folders in groups] for path in paths}
    return {path: files for path, files in found.items() if any(files)}


def _declarations(unit: Unit, files: Mapping[int, str]) -> dict[str, Marks]:
    found: dict[str, Marks] = {path: set() for path in files.values()}
    for start, shape in unit.walk((units.FUNCTION, units.VARIABLE, units.PARAMETER)):
        if shape.attributes.keys() >= {units.NAME, units.DECL_FILE, units.DECL_LINE}:
            entry = unit.entry(start)
            if path := files.get(entry[units.DECL_FILE][1]):
                if name := _NAME.match(unit.text(entry, units.NAME)):
                    found[path].add((entry[units.DECL_LINE][1], name[0]))
                if min(map(len, found.values())) >= _ENOUGH_NAMES:
                    break
    return found


def _marks(unit: Unit, files: Mapping[int, str]) -> dict[str, Marks]:
    """Clang's -g1 declares nothing, but it has columns. Those of nvcc are not the source's, so names come first."""
    found = _declarations(unit, files)
    if bare := {number: path for number, path in files.items() if not found[path]}:
        for row in unit.line_table.rows:
            if row.file in bare and row.line and row.column:
                found[bare[row.file]].add((row.line, row.column))
    return found


def _has(text: str, mark: str | int) -> bool:
    return any(mark in (token[0], token.start() + 1) for token in re.finditer(r"\w+|\S", text))


def _has_marks(file: str, marks: Marks) -> bool:
    """Not all need agree, since a macro may make up a name."""
    lines = _sources.read(file) or []
    agreed = sum(_has(lines[line - 1], mark) for line, mark in marks if 0 < line <= len(lines))
    fewest = _FEWEST_NAMES if all(isinstance(mark, str) for _, mark in marks) else _FEWEST_COLUMNS
    return agreed >= max(fewest, _AGREEMENT * len(marks))


def _has_md5(file: str, md5: bytes) -> bool:
    with contextlib.suppress(OSError):
        return hashlib.md5(Path(file).read_bytes(), usedforsecurity=False).digest() == md5
    return False


def _only(groups: Iterable[list[str]]) -> str | None:
    """Of the first group that has any. Two versions of a file may both agree, and then it could be either."""
    first, *others = next(filter(None, groups), [""])
    return first if first and all(filecmp.cmp(first, other, shallow=False) for other in others) else None


def _files_at(paths: Collection[str], files: Mapping[int, File]) -> Iterator[tuple[int, File]]:
    """`symbolic` may put a relative compilation folder in front of a path twice."""
    known = {file.path for file in files.values()}
    for path in paths:
        own = next((ending for ending in (path, *debug_files.endings(path)) if ending in known), None)
        yield from ((number, file._replace(path=path)) for number, file in files.items() if file.path == own)


def verified(wanted: Mapping[str, list[list[str]]], using: Iterable[tuple[Unit, Collection[str]]]) -> dict[str, str]:
    """Takes the candidates of each recorded path, and the units with the paths that each has lines in."""
    sums: dict[str, bytes] = {}
    marks: dict[str, Marks] = collections.defaultdict(set)
    for unit, paths in using:
        files = dict(_files_at(paths, unit.line_table.files))
        sums |= {file.path: file.md5 for file in files.values() if file.md5}
        unsure = {n: f.path for n, f in files.items() if f.path not in sums and len(marks[f.path]) < _ENOUGH_NAMES}
        for path, more in _marks(unit, unsure).items() if unsure else ():
            marks[path] |= more

    def agrees(path: str, file: str) -> bool:
        return _has_md5(file, sums[path]) if path in sums else _has_marks(file, marks[path])

    found = {
        path: _only([file for file in group if agrees(path, file)] for group in groups)
        for path, groups in wanted.items()
    }
    return {path: file for path, file in found.items() if file}
