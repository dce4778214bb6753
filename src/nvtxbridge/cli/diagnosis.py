"""Why a program that ran under a launcher has no ranges."""

import contextlib
import os
from collections.abc import Mapping, Sequence

from nvtxbridge._messages import Error
from nvtxbridge.nsight import interpreters, programs

_GUESS = (
    "The program launched nothing that the bridge knows, or the settings hid it; "
    "`nvtxbridge doctor PROGRAM` tells whether the bridge can reach it"
)


def known_cause(command: Sequence[str], changes: Mapping[str, str]) -> str | None:
    if interpreters.is_python(command[0]):
        if flag := interpreters.isolating_flag(command[1:]):
            return f"With {flag}, Python does not load the bridge; leave it out, or call nvtxbridge.install()"
        return interpreters.inspect(command[0], {**os.environ, **changes}).fault
    with contextlib.suppress(Error):
        kokkos = programs.inspect(command[0])
        if kokkos.present and not kokkos.loads_tools:
            return programs.NO_TOOLS
    return None


def cause(command: Sequence[str], changes: Mapping[str, str]) -> str:
    return known_cause(command, changes) or _GUESS
