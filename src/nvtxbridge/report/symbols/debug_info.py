"""Reads a binary's debug information.

The `symbolic` package does that. GNU addr2line would not do: version 2.40 names the wrong file for some code in
headers.
"""

import os
from typing import Any

from nvtxbridge.report.model.keys import Site

SUFFIX = ".nvtxsym"


class Unusable(Exception):
    """Its text is the note."""


def open_binary(module: str, build_id: str, started_ns: int) -> Any:
    """Raises unless it is the binary that ran."""
    if not (os.path.isabs(module) and os.path.isfile(module)):
        raise Unusable(
            f"{module} is not here, so its launches have no source lines. "
            f"A launcher saves them in a {SUFFIX} file; copy that with the profile."
        )
    try:  # late: most reports need no binary, and the package has no wheel for some machines
        from symbolic.debuginfo import Archive
        from symbolic.exceptions import SymbolicError
    except ImportError as error:
        raise Unusable("C++ source lines need the package `symbolic`; install it.") from error
    try:
        binary = next(Archive.open(module).iter_objects())
        if (binary.code_id or "") != build_id or (not build_id and os.stat(module).st_mtime_ns > started_ns):
            raise Unusable(f"{module} has changed since the run, so its launches have no source lines.")
        return binary
    except (SymbolicError, StopIteration, UnicodeError) as error:
        raise Unusable(f"{module} cannot be read, so its launches have no source lines: {error}") from error


def inline_chains(module: str, binary: Any, offsets: list[int]) -> dict[int, list[Site]]:
    """The inline chain of each call, innermost first, with mangled functions."""
    from symbolic.exceptions import SymbolicError

    try:
        table = binary.make_symcache()
        # A return address may be on the next line, so the byte before it counts.
        found = {offset: table.lookup(max(offset - 1, 0)) for offset in offsets}
    except (SymbolicError, UnicodeError) as error:
        raise Unusable(f"{module} has damaged debug information, so its launches have no source lines.") from error
    return {offset: [Site(at.full_path or "", at.line, at.symbol) for at in chain] for offset, chain in found.items()}


def look_up(module: str, build_id: str, offsets: list[int], started_ns: int) -> dict[int, list[Site]]:
    return inline_chains(module, open_binary(module, build_id, started_ns), offsets)


def note_on_missing_lines(module: str, has_symbols: bool) -> str:
    if not has_symbols:
        return f"{module} is stripped, so its launches have no source lines."
    return f"{module} lacks debug information, so functions stand in for lines. Compile it with -g."
