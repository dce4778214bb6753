"""Kokkos and SYCL inside a Python process. Each reads its variables once, when it starts."""

import contextlib
import os
from collections.abc import Callable, Mapping
from typing import NamedTuple

from nvtxbridge import _environment
from nvtxbridge._messages import Error
from nvtxbridge._native import lib


def _loaded_libraries() -> set[str]:
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="surrogateescape") as maps:
        return {line[line.index("/") :].rstrip("\n") for line in maps if "/" in line and ".so" in line}
    return set()


def _kokkos_has_started() -> bool:
    import ctypes

    for path in _loaded_libraries():
        with contextlib.suppress(OSError, AttributeError):
            is_initialized = ctypes.CDLL(path, os.RTLD_NOLOAD)["_ZN6Kokkos14is_initializedEv"]
            is_initialized.restype = ctypes.c_bool
            if is_initialized():
                return True
    return False


def _sycl_has_started() -> bool:
    return any(os.path.basename(path).startswith(("libur_adapter", "libintelocl")) for path in _loaded_libraries())


class _Host(NamedTuple):
    changes: Callable[[Mapping[str, str]], dict[str, str]]
    has_started: Callable[[], bool]
    start: str


_HOSTS = {
    "kokkos": _Host(
        lambda environ: _environment.for_kokkos(environ, old_kokkos=False),
        _kokkos_has_started,
        "importing or first using the package that has Kokkos",
    ),
    "sycl": _Host(_environment.for_sycl, _sycl_has_started, "the first SYCL queue or array is made"),
}


def _set_variable(variable: str, value: str, undo: contextlib.ExitStack) -> None:
    before = os.environ.get(variable)

    def restore() -> None:
        if os.environ.get(variable) != value:
            return
        if before is None:
            del os.environ[variable]
        else:
            os.environ[variable] = before

    os.environ[variable] = value
    undo.callback(restore)


def connect(name: str, undo: contextlib.ExitStack) -> None:
    host, number = _HOSTS[name], getattr(lib, f"NVTXBRIDGE_{name.upper()}")
    changes = {
        variable: value for variable, value in host.changes(os.environ).items() if os.environ.get(variable) != value
    }
    if changes and not lib.nvtxbridge_host_started(number) and host.has_started():
        raise Error(
            f"it is too late, since its runtime has started. Call install() before {host.start}, "
            "or start the program with `nvtxbridge record`, `nvtxbridge nsys` or `nvtxbridge ncu`"
        )
    for variable, value in changes.items():
        _set_variable(variable, value, undo)
    lib.nvtxbridge_mute_host(number, False)
    undo.callback(lib.nvtxbridge_mute_host, number, True)
