"""The binding to libnvtxbridge.so. This module imports even where the library could not be built.

`nvtxbridge path` and start-up may import it, so it imports as little as _install.py does.
"""

from __future__ import annotations

import os
import sys

from nvtxbridge import _isolated
from nvtxbridge._messages import Error, warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

NAME_MODES = ("short", "full", "raw")


class _Missing:
    def __getattr__(self, name: str) -> Any:
        raise Error(missing)


def _why_missing(error: ImportError) -> str:
    if not _isolated.lender:
        return f"libnvtxbridge.so is missing ({error}); it needs Linux, and gcc and g++ at install time"
    cause = "it was built for another Python" if error.name == "nvtxbridge._calls" else error
    return (
        f"{sys.executable} has no nvtxbridge and cannot load the launcher's ({cause}). "
        f"Run: {_isolated.install_command()}"
    )


def warn_of_missing() -> None:
    global _has_warned
    if not _has_warned:
        _has_warned = True
        warn(f"no launch is marked: {missing}")
        if _isolated.lender:
            _isolated.note_loss(f"Python's launches are missing: {missing}")


missing = ""
_has_warned = False
try:
    import nvtxbridge._calls as calls

    _isolated.dependency("_cffi_backend")
    from nvtxbridge._ffi import ffi, lib
except ImportError as error:
    missing = _why_missing(error)
    calls = ffi = lib = _Missing()  # type: ignore[assignment]

__all__ = ["calls", "ffi", "lib"]


class Setting:
    def __init__(self, name: str, argument: str | None, default: str, help: str) -> None:
        self.name, self.argument, self.default, self.help = name, argument, default, help
        self.variable = f"NVTXBRIDGE_{name.upper()}"


class Job:
    def __init__(self, rank: int, size: int, id: str, rank_variable: str) -> None:
        self.rank, self.size, self.id, self.rank_variable = rank, size, id, rank_variable


def _text(pointer: Any) -> str:
    return os.fsdecode(ffi.string(pointer))


def settings() -> list[Setting]:
    table: list[Setting] = []
    while not missing and (row := lib.nvtxbridge_setting_at(len(table))):
        argument = _text(row.argument) if row.argument else None
        table.append(Setting(_text(row.name), argument, _text(row.fallback), _text(row.help)))
    return table


def fault_in_setting(name: str, value: str) -> str | None:
    fault = lib.nvtxbridge_check_setting(name.encode(), os.fsencode(value))
    return _text(fault) if fault else None


def configure(name: str, value: str | None) -> None:
    lib.nvtxbridge_configure(name.encode(), ffi.NULL if value is None else os.fsencode(value))


def library_path() -> str:
    return os.path.realpath(_text(lib.nvtxbridge_library_path()))


def name_of(label: bytes, mode: str = "short") -> bytes:
    name = lib.nvtxbridge_name(label, getattr(lib, f"NVTXBRIDGE_{mode.upper()}"))
    if not name:
        raise MemoryError
    try:
        return bytes(ffi.string(name))
    finally:
        lib.nvtxbridge_free(name)


def current_job() -> Job | None:
    """The MPI or Slurm job that this process is a rank of."""
    job = None if missing else lib.nvtxbridge_current_job()
    if job is None or job.rank < 0:
        return None
    return Job(job.rank, job.size, _text(job.id), _text(job.rank_variable) if job.rank_variable else "")
