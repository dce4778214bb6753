"""The variables that make Kokkos, the SYCL runtime and Python load the bridge. Each function returns only what
must change, and keeps what the user has set."""

import os
import time
from collections.abc import Mapping
from pathlib import Path

from nvtxbridge import _isolated, _native
from nvtxbridge._messages import Error

RUN_ID_PATTERN = r"\d{8}-\d{6}-[0-9a-f]{6}"
LIBRARY = "libnvtxbridge.so"
STARTUP_FOLDER = str(Path(__file__).with_name("_startup"))


class UnusablePath(Error):
    """The install's path contains the separator of a list that it must go into. No list has an escape for that."""


def _checked(path: str, variable: str, separators: str, host: str) -> str:
    for separator in separators:
        if separator in path:
            raise UnusablePath(
                f'{host} cannot load the bridge, because {variable} would split its path at the "{separator}": {path}. '
                "Install nvtxbridge in another folder"
            )
    return path


def _entries(value: str | None, separator: str) -> list[str]:
    return [entry for entry in (value or "").split(separator) if entry]


def _with_bridge(value: str | None, separator: str, library: str) -> str:
    """A list that has the bridge already keeps its order: the user may have put a sampler in front."""
    entries = _entries(value, separator)
    if not any(os.path.basename(entry) == LIBRARY for entry in entries):
        entries.insert(0, library)
    return separator.join(library if entry == LIBRARY else entry for entry in entries)


def _prepended(environ: Mapping[str, str], variable: str, folder: str) -> dict[str, str]:
    value = environ.get(variable, "")
    if folder in value.split(os.pathsep):
        return {variable: value}
    return {variable: folder + os.pathsep + value if value else folder}


def for_kokkos(environ: Mapping[str, str], *, old_kokkos: bool, library: str | None = None) -> dict[str, str]:
    """Kokkos before 3.7 reads only KOKKOS_PROFILE_LIBRARY; later ones abort if the two variables differ."""
    tools = environ.get("KOKKOS_TOOLS_LIBS") or environ.get("KOKKOS_PROFILE_LIBRARY")
    library = _checked(library or _native.library_path(), "KOKKOS_TOOLS_LIBS", ";", "Kokkos")
    changes = {"KOKKOS_TOOLS_LIBS": _with_bridge(tools, ";", library)}
    if old_kokkos or "KOKKOS_PROFILE_LIBRARY" in environ:
        changes["KOKKOS_PROFILE_LIBRARY"] = changes["KOKKOS_TOOLS_LIBS"]
    return changes


def for_loader(environ: Mapping[str, str]) -> dict[str, str]:
    """Lets Kokkos find the library by its bare name."""
    folder = _checked(os.path.dirname(_native.library_path()), "LD_LIBRARY_PATH", ":;", "Kokkos")
    return _prepended(environ, "LD_LIBRARY_PATH", folder)


def for_sycl(environ: Mapping[str, str]) -> dict[str, str]:
    layers = _entries(environ.get("UR_ENABLE_LAYERS"), ",")
    library = _checked(_native.library_path(), "XPTI_SUBSCRIBERS", ",", "SYCL")
    return {
        "XPTI_TRACE_ENABLE": "1",
        # A bare name makes each SYCL runtime load the dispatcher that lies beside it.
        "XPTI_FRAMEWORK_DISPATCHER": environ.get("XPTI_FRAMEWORK_DISPATCHER") or "libxptifw.so",
        "XPTI_SUBSCRIBERS": _with_bridge(environ.get("XPTI_SUBSCRIBERS"), ",", library),
        "UR_ENABLE_LAYERS": ",".join(dict.fromkeys([*layers, "UR_LAYER_TRACING"])),
    }


def for_python(environ: Mapping[str, str]) -> dict[str, str]:
    folder = _checked(STARTUP_FOLDER, "PYTHONPATH", os.pathsep, "Python")
    return _prepended(environ, "PYTHONPATH", folder) | _isolated.variables()


def for_line_tables() -> dict[str, str]:
    """Has the frameworks that compile at run time keep their kernels' source lines. The connectors read the first."""
    return {"NVTXBRIDGE_LINE_TABLES": "1", "TRITON_DISABLE_LINE_INFO": "0"}


def include_folder() -> str:
    from nvtxbridge import _constants  # the build installs both, which an editable install keeps apart from this file

    folder = Path(_constants.__file__).with_name("include")
    if not (folder / "nvtxbridge/device.h").exists():
        raise Error(f"{folder} lacks nvtxbridge/device.h; install nvtxbridge again")
    return str(folder)


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
