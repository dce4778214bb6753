"""The macros that nsys and ncu expand in a report's name, such as %q{VARIABLE}, %h and %p."""

import glob
import os
import platform
import re

_MACRO = re.compile(r"(%q\{\w*\}|%.)")
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")  # in the order of c/core/job.c


def _value(macro: str) -> str | None:
    """None for what only the profiler will know."""
    return os.environ.get(macro[3:-1]) if macro.startswith("%q{") else {"%%": "%", "%h": platform.node()}.get(macro)


def _pieces(name: str) -> list[str | None]:
    return [_value(piece) if index % 2 else piece for index, piece in enumerate(_MACRO.split(name))]


def expanded(name: str) -> str | None:
    """None if that cannot be told before the run."""
    pieces = _pieces(name)
    return None if None in pieces else "".join(filter(None, pieces))


def as_glob(name: str) -> str:
    return "".join("*" if piece is None else glob.escape(piece) for piece in _pieces(name))


def has_rank(name: str) -> bool:
    """Only the job's own variable counts: under mpirun in a Slurm job, a node's ranks share one SLURM_PROCID."""
    variable = next((variable for variable in _RANK_VARIABLES if variable in os.environ), "")
    return f"%q{{{variable}}}" in _MACRO.findall(name)
