"""The binding to libnvtxbridge.so. This module imports even where the library could not be built."""

import os
from typing import Any, NamedTuple

from nvtxbridge._messages import Error

KINDS = ("for", "reduce", "scan", "kernel", "region", "section", "fence", "copy", "compile", "mark")
COUNTER_KINDS = ("memory", "counter")
ALL_KINDS = KINDS + COUNTER_KINDS  # in the order of nvtxbridge_kind
KERNEL_KINDS = KINDS[:4]
NAME_MODES = ("short", "full", "raw")


class _Missing:
    def __getattr__(self, name: str) -> Any:
        raise Error(missing)


missing = ""
try:
    import nvtxbridge._calls as calls
    from nvtxbridge._ffi import ffi, lib
except ImportError as error:
    missing = f"libnvtxbridge.so is missing ({error}); it needs Linux, and gcc and g++ at install time"
    calls = ffi = lib = _Missing()  # type: ignore[assignment]

__all__ = ["calls", "ffi", "lib"]


class Setting(NamedTuple):
    name: str
    argument: str | None
    default: str
    help: str

    @property
    def variable(self) -> str:
        return f"NVTXBRIDGE_{self.name.upper()}"


class Job(NamedTuple):
    rank: int
    size: int
    id: str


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
    name = lib.nvtxbridge_name(label, NAME_MODES.index(mode))
    if not name:
        raise MemoryError
    try:
        return bytes(ffi.string(name))
    finally:
        lib.nvtxbridge_free(name)


def current_job() -> Job | None:
    """The MPI or Slurm job that this process is a rank of."""
    job = None if missing else lib.nvtxbridge_current_job()
    return Job(job.rank, job.size, _text(job.id) or "job") if job is not None and job.rank >= 0 else None
