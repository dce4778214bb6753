"""Whether a program has a Kokkos that loads tools. It is read, never run."""

import contextlib
import mmap
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nvtxbridge._messages import Error
from nvtxbridge.nsight import helper

# A message of the loading code. The compiler may have split the callbacks' own names into pieces.
_LOADS_TOOLS = b"Unable to load KokkosP library"
_VARIABLES = (b"KOKKOS_TOOLS_LIBS", b"KOKKOS_PROFILE_LIBRARY")
_KOKKOS = (b"Kokkos::initialize", b"_ZN6Kokkos10initialize", b"_ZN6Kokkos4Impl")
NO_TOOLS = "Its Kokkos loads no tools; rebuild Kokkos with -DKokkos_ENABLE_LIBDL=ON"


class Kokkos(NamedTuple):
    is_binary: bool
    present: bool = False
    loads_tools: bool = False
    variable: str = ""


def strings_in(file: Path, wanted: tuple[bytes, ...] = (_LOADS_TOOLS, *_VARIABLES, *_KOKKOS)) -> set[bytes]:
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return {text for text in wanted if content.find(text) >= 0}


def _is_binary(file: Path) -> bool:
    with file.open("rb") as opened:
        return opened.read(4) == b"\x7fELF"


def _listed_by(*command: str | Path) -> list[Path]:
    return list(map(Path, re.findall(r"=> (/.*) \(0x", helper.run(command, timeout=30).output)))


def libraries_of(file: Path) -> list[Path]:
    return _listed_by("ldd", file.absolute()) if _is_binary(file) else []


def find_library(name: str, program: str | Path) -> Path | None:
    """The file that the loader finds for that program, which it does not run."""
    listed = _listed_by("env", f"LD_PRELOAD={name}", "LD_TRACE_LOADED_OBJECTS=1", program)
    return next((library.resolve() for library in listed if library.name == name), None)


def executables(command: Sequence[str]) -> Iterator[Path]:
    """The program may stand behind mpirun, numactl or a script that binds it."""
    for word in dict.fromkeys(command):
        if not word.startswith("-") and "\0" not in word and (found := shutil.which(word)):
            yield Path(found)


def _holds_new_kokkos(file: Path) -> bool:
    wanted = (_LOADS_TOOLS, _VARIABLES[0])
    with contextlib.suppress(OSError, ValueError):
        return strings_in(file, wanted) == set(wanted)
    return False


def has_new_kokkos(command: Sequence[str]) -> bool:
    """Quick, and so blind to libraries: true only if an executable in the command holds Kokkos 3.7 or later."""
    return any(map(_holds_new_kokkos, executables(command)))


def inspect(program: str) -> Kokkos:
    file = Path(program if os.path.isfile(program) else shutil.which(program) or program)
    try:
        if not _is_binary(file):
            return Kokkos(is_binary=False)
        # A tool that is linked in may have the variables' names too, but no Kokkos.
        found = [texts for texts in map(strings_in, (file, *libraries_of(file))) if texts & set(_KOKKOS)]
    except OSError as error:
        raise Error(f"cannot read {error.filename or program}: {error.strerror}") from error
    texts = set().union(*found)
    variable = next((name.decode() for name in _VARIABLES if name in texts), "")
    return Kokkos(True, bool(found), _LOADS_TOOLS in texts and bool(variable), variable)
