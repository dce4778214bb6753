"""Reads a binary's debug information, wherever that is kept.

The `symbolic` package reads all but split units. GNU addr2line would not do: version 2.40 names the wrong file for some
code in headers.
"""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from nvtxbridge.report.model.keys import Site
from nvtxbridge.report.symbols import debug_files
from nvtxbridge.report.symbols.binaries import SUFFIX
from nvtxbridge.report.symbols.debug_files import VARIABLE
from nvtxbridge.report.symbols.dwarf.elf import DAMAGED, Elf

if TYPE_CHECKING:
    from nvtxbridge.report.symbols.binary_units import BinaryUnits

_NO_LINES = "its launches have no source lines"
_PUT_IT_BACK = f"Put it beside the binary, or name its folder in {VARIABLE}."


class Unusable(Exception):
    """Its text is the note."""


class Answer(NamedTuple):
    frames: list[Site]
    """The inline chain of a call, innermost first, with mangled functions."""
    note: str
    """What to say if they have no line."""
    built_ns: int


def _read(file: str) -> Any:
    try:  # late: most reports need no binary, and the package has no wheel for some machines
        from symbolic.debuginfo import Archive
        from symbolic.exceptions import SymbolicError
    except ImportError as error:
        raise Unusable("C++ source lines need the package `symbolic`; install it.") from error
    try:
        return next(Archive.open(file).iter_objects())
    except (SymbolicError, StopIteration, UnicodeError) as error:
        raise Unusable(f"{file} cannot be read, so {_NO_LINES}: {error}") from error


def open_binary(module: str, build_id: str, started_ns: int) -> Any:
    """Raises unless it is the binary that ran."""
    if not (os.path.isabs(module) and os.path.isfile(module)):
        raise Unusable(
            f"{module} is not here, so {_NO_LINES}. "
            f"A launcher saves them in a {SUFFIX} file; copy that with the profile."
        )
    binary = _read(module)
    if (binary.code_id or "") != build_id or (not build_id and os.stat(module).st_mtime_ns > started_ns):
        raise Unusable(f"{module} has changed since the run, so {_NO_LINES}.")
    return binary


def _missing(module: str, name: str, places: list[str]) -> str:
    found = next((file for file in places if os.path.isfile(file) and file != module), None)
    fault = f"{found} is damaged or from another build" if found else "that is not here"
    return f"The source lines of {module} need {name}, but {fault}. {_PUT_IT_BACK}"


def _debug_file(module: str, build_id: str, started_ns: int) -> tuple[str, list[str], str]:
    """The file to read, the files that were built with it, and the note if a separate one is missing."""
    try:
        open_binary(module, build_id, started_ns)
    except Unusable:
        if found := debug_files.separate(module, build_id):
            return found, [found], ""
        raise
    name, found = "", None
    with contextlib.suppress(OSError, *DAMAGED):
        binary = Elf.open(module)
        name, _ = link = debug_files.link_of(binary)
        if name or not binary.has(".debug_info"):
            found = debug_files.separate(module, build_id, link)
    if found:
        return found, [module, found], ""
    return module, [module], name and _missing(module, name, list(debug_files.by_link(module, name)))


def _inline_chains(file: str, offsets: list[int]) -> dict[int, list[Site]]:
    binary = _read(file)
    from symbolic.exceptions import SymbolicError

    try:
        table = binary.make_symcache()
        found = {offset: table.lookup(offset) for offset in offsets}
    except (SymbolicError, UnicodeError) as error:
        raise Unusable(f"{file} has damaged debug information, so {_NO_LINES}.") from error
    return {
        offset: [Site(os.path.normpath(at.full_path) if at.full_path else "", at.line, at.symbol) for at in chain]
        for offset, chain in found.items()
    }


def _note(module: str, frames: list[Site]) -> str:
    if not frames:
        return (
            f"{module} is stripped, so {_NO_LINES}. "
            f"If a build-id folder has its debug information, name that folder in {VARIABLE}."
        )
    return (
        f"{module} lacks debug information, so functions stand in for lines. "
        f"Compile it with -g or, if that was moved to a build-id folder, name the folder in {VARIABLE}."
    )


def is_worth_another_look(note: str) -> bool:
    """Whether the user may since have done what a saved note asked for."""
    return note.endswith(_PUT_IT_BACK) or (VARIABLE in note and bool(debug_files.chosen_folders()))


def _units(module: str, file: str) -> "BinaryUnits":
    from nvtxbridge.report.symbols.binary_units import BinaryUnits

    return BinaryUnits(module, file)


def _add_split_chains(
    module: str, file: str, chains: dict[int, list[Site]], units: Callable[[], "BinaryUnits"]
) -> dict[int, str]:
    """Gives the notes on the addresses that should have got lines in this way."""
    unknown = [offset for offset, chain in chains.items() if not (chain and chain[0].line)]
    may_be_split = False
    with contextlib.suppress(OSError, *DAMAGED):
        may_be_split = bool(unknown) and Elf.open(file).has(".debug_addr")
    try:
        found, missing = units().split_chains(unknown) if may_be_split else ({}, {})
    except (OSError, *DAMAGED):
        return dict.fromkeys(unknown, f"{module} has damaged debug information, so functions stand in for lines.")
    for offset, chain in found.items():
        # GCC gives no mangled name to a function that no other unit can call, but the symbol table has it.
        if chains[offset] and not chain[-1].function.startswith("_Z"):
            chain[-1] = chain[-1]._replace(function=chains[offset][-1].function)
        chains[offset] = chain
    return {offset: _missing(module, places[0], places) for offset, places in missing.items()}


def _moved(
    module: str, chains: dict[int, list[Site]], is_wanted: Callable[[Site], bool], units: Callable[[], "BinaryUnits"]
) -> dict[str, str]:
    """Where the source files are that are not at their recorded path."""
    paths = {offset: {at.file for at in chain if at.line and is_wanted(at)} for offset, chain in chains.items()}
    lost = [path for path in set[str]().union(*paths.values()) if not (os.path.isabs(path) and os.path.isfile(path))]
    if not lost:
        return {}
    from nvtxbridge.report.symbols import moved_sources

    candidates = moved_sources.candidates(module, lost)
    paths = {offset: common for offset in paths if (common := paths[offset] & candidates.keys())}
    return units().sources(candidates, paths) if candidates else {}


def look_up(
    module: str, build_id: str, offsets: list[int], started_ns: int, is_wanted: Callable[[Site], bool]
) -> dict[int, Answer]:
    """Takes return addresses. Moved source files are searched for only if a frame in them is wanted."""
    file, built, note = _debug_file(module, build_id, started_ns)
    calls = {offset: max(offset - 1, 0) for offset in offsets}  # a return address may be on the next line
    chains, moved = _inline_chains(file, list(calls.values())), {}
    units = functools.cache(lambda: _units(module, file))
    notes = _add_split_chains(module, file, chains, units)
    with contextlib.suppress(OSError, *DAMAGED):
        moved = _moved(module, chains, is_wanted, units)
    built_ns = min(os.stat(path).st_mtime_ns for path in built)
    return {
        offset: Answer(
            [frame._replace(file=moved.get(frame.file, frame.file)) for frame in chains[at]],
            notes.get(at) or note or _note(module, chains[at]),
            built_ns,
        )
        for offset, at in calls.items()
    }


def is_newer(file: str, built_ns: int) -> bool:
    with contextlib.suppress(OSError, ValueError):
        return os.path.isabs(file) and os.stat(file).st_mtime_ns > built_ns
    return False
