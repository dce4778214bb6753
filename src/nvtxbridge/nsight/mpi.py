"""Which MPI a command uses. nsys must be told, and with the wrong one it crashes the program."""

import contextlib
import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from nvtxbridge.nsight import helper, interpreters, programs

VARIABLES = {"NSYS_MPI_STORE_TEAMS_PER_RANK": "1"}
"""Otherwise nsys itself communicates when a communicator is made, and the job hangs unless all ranks are profiled."""

_MARKS = {b"ompi_mpi_comm_world": "openmpi", b"MPIR_Dup_fn": "mpich"}  # symbols that each one's ABI has
_LAUNCHERS = {"orterun|prterun|mpirun.openmpi": "openmpi", "mpiexec.hydra|mpirun_rsh": "mpich"}
_RANK_VARIABLES = {"OMPI_COMM_WORLD_RANK": "openmpi", **dict.fromkeys(("PMI_RANK", "PALS_RANKID"), "mpich")}
_FINDS_MPI4PY = "import importlib.util as u, sys; print(sys.executable, u.find_spec('mpi4py').origin, sep='\\n')"


def _linked_by(files: Iterable[Path]) -> dict[Path, str]:
    """Each library with its implementation. One that is linked statically cannot be traced."""
    found: dict[Path, str] = {}
    for file in files:
        with contextlib.suppress(OSError, ValueError):
            for library in (each for each in programs.libraries_of(file) if each.name.startswith("libmpi")):
                found |= {library.resolve(): _MARKS[mark] for mark in programs.strings_in(library, tuple(_MARKS))}
    return found


def _of_launcher(executables: list[Path]) -> set[str]:
    names = [os.path.basename(os.path.realpath(file)) for file in executables]
    found = {own for pattern, own in _LAUNCHERS.items() for name in names if re.fullmatch(pattern, name)}
    return found or {own for variable, own in _RANK_VARIABLES.items() if variable in os.environ}


def _of_mpi4py(python: Path, launched_by: set[str]) -> set[str]:
    """A wheel has a module for each MPI, of which only those can load whose library is there."""
    outcome = helper.run([python, "-c", _FINDS_MPI4PY], 30, {**os.environ, "NVTXBRIDGE_OUTPUT": ""})
    if outcome.status != 0 or len(lines := outcome.output.splitlines()) < 2:
        return set()
    interpreter, package = map(Path, lines[-2:])  # `python` may be a script that starts the real one
    found = _linked_by(package.parent.glob("MPI.*so"))
    if len(set(found.values())) > 1:
        found = {library: own for library, own in found.items() if own in launched_by}
    # nsys does not see a library that Python has loaded, and opens libmpi.so. Any other file crashes the program.
    if not found or "MPI4PY_LIBMPI" in os.environ:
        return set()
    # Whether Python's own search path counts for nsys depends on how Python was linked.
    opened = {programs.find_library("libmpi.so", program) for program in (interpreter, "true")}
    return {own for library, own in found.items() if opened == {library}}


def implementation(command: Sequence[str], is_in_job: bool) -> str | None:
    """As nsys's --mpi-impl spells it. None unless the command is known to use exactly one."""
    if sys.platform != "linux":
        return None
    executables = list(programs.executables(command))
    pythons = [file for file in executables if interpreters.is_python(str(file))]
    found = set(_linked_by(file for file in executables if file not in pythons).values())
    if not found and pythons and (is_in_job or any(file.name.startswith(("mpi", "srun")) for file in executables)):
        found = _of_mpi4py(pythons[0], _of_launcher(executables))
    return found.pop() if len(found) == 1 else None
