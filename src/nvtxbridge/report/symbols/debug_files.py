"""Where debug information is kept outside its binary. No server is asked for it."""

import contextlib
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from nvtxbridge.report.symbols.dwarf.elf import DAMAGED, Elf, string_at

VARIABLE = "NVTXBRIDGE_DEBUG_PATH"
_SYSTEM = "/usr/lib/debug"


def _folders_in(variable: str) -> list[str]:
    return [os.path.abspath(folder) for folder in os.environ.get(variable, "").split(os.pathsep) if folder]


def chosen_folders() -> list[str]:
    return _folders_in(VARIABLE)


def own_folders(module: str) -> list[str]:
    """The binary's, also behind a symbolic link."""
    return list(dict.fromkeys(os.path.dirname(file) for file in (module, os.path.realpath(module))))


def folders_above(module: str) -> list[str]:
    """Its own, and then those around them, nearest first."""
    own = own_folders(module)
    return list(dict.fromkeys([*own, *(str(parent) for folder in own for parent in Path(folder).parents)]))


def endings(path: str) -> list[str]:
    """Of a/b/c these are a/b/c, b/c and c."""
    parts = [part for part in os.path.normpath(path).split(os.sep) if part not in ("", os.pardir)]
    return [os.path.join(*parts[start:]) for start in range(len(parts))]


def link_of(binary: Elf) -> tuple[str, int]:
    """The file that .gnu_debuglink names, and its CRC. Empty if there is none."""
    data = binary.section(".gnu_debuglink")
    return os.path.basename(os.fsdecode(string_at(data + b"\0", 0))), int.from_bytes(data[-4:], "little")


def _by_build_id(module: str, build_id: str) -> Iterator[str]:
    near = [os.path.join(folder, inner) for folder in folders_above(module) for inner in ("", ".debug", "lib/debug")]
    perf = os.path.expanduser("~/.debug")
    for folder in (*chosen_folders(), *near, _SYSTEM, *_folders_in("NIX_DEBUG_INFO_DIRS"), perf):
        for tree in (os.path.join(folder, ".build-id"), folder):
            stem = os.path.join(tree, build_id[:2], build_id[2:])
            yield from (f"{stem}.debug", f"{stem}/debug", stem, f"{stem}/elf")
    cache = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "debuginfod_client")
    for folder in (*_folders_in("DEBUGINFOD_CACHE_PATH"), cache):
        yield os.path.join(folder, build_id, "debuginfo")


def by_link(module: str, name: str) -> Iterator[str]:
    for folder in own_folders(module):
        yield from (os.path.join(folder, name), os.path.join(folder, ".debug", name))
        yield from (os.path.join(root + folder, name) for root in (*chosen_folders(), _SYSTEM))
    yield from (os.path.join(folder, name) for folder in chosen_folders())


def _crc_of(file: str) -> int:
    crc = 0
    with open(file, "rb") as opened:
        while block := opened.read(1 << 20):
            crc = zlib.crc32(block, crc)
    return crc


def separate(module: str, build_id: str, link: tuple[str, int] = ("", 0)) -> str | None:
    """The file with the debug information of the build that ran."""
    if "\0" in module:  # from a damaged profile
        return None
    name, crc = link
    linked = by_link(module, name) if name else ()
    by_id = _by_build_id(module, build_id) if re.fullmatch("[0-9a-f]{4,}", build_id) else ()
    for file in filter(os.path.isfile, [*linked, *by_id]):
        with contextlib.suppress(OSError, *DAMAGED):
            found = Elf.open(file)
            if found.has(".debug_info") and (found.build_id == build_id if build_id else _crc_of(file) == crc):
                return str(file)
    return None


def packages(module: str, debug_file: str) -> list[str]:
    """Where the binary's .dwp file may be."""
    stems = (module, os.path.realpath(module), debug_file, debug_file.removesuffix(".debug"))
    return [*(f"{stem}.dwp" for stem in stems), *by_link(module, f"{os.path.basename(module)}.dwp")]


def dwo_files(module: str, recorded: str) -> list[str]:
    """Where a .dwo file may be. The build folder may have moved, or -ffile-prefix-map may have disguised it."""
    folders = (*chosen_folders(), *folders_above(module), os.curdir)
    return [recorded, *(os.path.join(folder, ending) for ending in endings(recorded) for folder in folders)]
