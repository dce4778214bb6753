"""Checks each part that profiling needs, and then runs the whole chain."""

import contextlib
import importlib.metadata
import importlib.util
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from nvtxbridge import _environment, _install, _native
from nvtxbridge._messages import Error
from nvtxbridge.nsight import (
    agent,
    commands,
    discovery,
    export,
    failures,
    helper,
    interpreters,
    macros,
    probe,
    programs,
    toolkit,
)
from nvtxbridge.nsight.discovery import Install, version_key

_TIMEOUT = 120.0
_PROBE = [sys.executable, "-m", "nvtxbridge.nsight.probe"]
_OLDEST_NSYS = (2023, 4)
# The first ncu of each major version of CUDA. A driver for an earlier one cannot serve it.
_FIRST_NCU = {13: (2025, 3), 12: (2022, 4), 11: (2020, 1)}

CountRanges = Callable[[Path, str], int]
"""Reads a report as `nvtxbridge report` does, and counts the ranges of a name."""


class Part(NamedTuple):
    name: str
    status: Literal["ok", "fault", "missing", "skipped"]
    needed_by: str
    version: str = ""
    remedy: str = ""
    optional: bool = False


def _judged(name: str, needed_by: str, version: str, fault: str | None) -> Part:
    return Part(name, "fault" if fault else "ok", needed_by, version, fault or "")


def _library() -> Part:
    if _native.missing:
        return _judged("libnvtxbridge.so", "all marking", "", _native.missing)
    fault = "NVTX_DISABLE is set, which turns the bridge off; unset it" if os.environ.get("NVTX_DISABLE") else None
    try:
        _environment.for_kokkos({}, old_kokkos=False), _environment.for_python({}), _environment.for_sycl({})
    except _environment.UnusablePath as error:
        fault = str(error)
    return _judged(
        "libnvtxbridge.so", "all marking", _native.ffi.string(_native.lib.nvtxbridge_version()).decode(), fault
    )


def describe_gpu() -> dict[str, Any]:
    outcome = helper.run([*_PROBE, "describe"], _TIMEOUT)
    with contextlib.suppress(ValueError):
        return dict(json.loads(outcome.last_line))
    return {"cuda": 0, "error": outcome.last_line}


def _driver_parts(gpu: dict[str, Any]) -> Iterator[Part]:
    needed_by = "GPU times, ncu"
    if "cuda" not in gpu:
        yield Part("driver", "missing", needed_by, remedy="No NVIDIA driver here. `nvtxbridge record` works without")
        yield Part("GPU", "missing", needed_by)
        return
    release = ""
    with contextlib.suppress(OSError, IndexError):
        release = re.findall(r"\s(\d{3}\.[\d.]+)\s", Path("/proc/driver/nvidia/version").read_text())[0] + ", "
    yield Part("driver", "ok", needed_by, f"{release}CUDA {gpu['cuda'] // 1000}.{gpu['cuda'] % 1000 // 10}")
    if "gpu" in gpu:
        yield Part("GPU", "ok", needed_by, f"{gpu['count']} x {gpu['gpu']}")
    else:
        yield _judged("GPU", needed_by, "", f"{gpu['error']}. Check CUDA_VISIBLE_DEVICES, and that the job has a GPU")


def counter_permission(parameters: str, status: str) -> Part:
    """From the texts of /proc/driver/nvidia/params and /proc/self/status."""
    setting = re.search(r"RmProfilingAdminOnly: (\d)", parameters)
    if not setting:
        return Part("counter permission", "skipped", "ncu")
    capabilities = re.search(r"CapEff:\s*(\w+)", status)
    is_admin = capabilities and int(capabilities[1], 16) & (1 << 21 | 1 << 38)  # CAP_SYS_ADMIN, CAP_PERFMON
    who = "everyone" if setting[1] == "0" else "administrators"
    return _judged(
        "counter permission", "ncu", who, None if who == "everyone" or is_admin else failures.PERMISSION_REMEDY
    )


def ncu_suits_driver(ncu_version: str, driver_cuda: int) -> Part:
    needed = next((major for major, first in _FIRST_NCU.items() if version_key(ncu_version) >= first), 0)
    fault = (
        f"ncu {ncu_version} needs a driver for CUDA {needed}; set NVTXBRIDGE_NCU to an older ncu, or update the driver"
    )
    return _judged("ncu suits the driver", "ncu", "", fault if needed > driver_cuda // 1000 else None)


def _read(path: str) -> str:
    with contextlib.suppress(OSError):
        return Path(path).read_text()
    return ""


def _find(tool: str) -> tuple[Install | None, Part]:
    needed_by = f"nvtxbridge {tool}"
    try:
        install = discovery.find(tool)
    except discovery.NotFound as error:
        return None, Part(tool, "missing", needed_by, remedy=f"{error.summary}. {error.remedy}")
    except Error as error:
        return None, _judged(tool, needed_by, "", str(error))
    is_old = tool == "nsys" and version_key(install.version) < _OLDEST_NSYS
    return install, _judged(tool, needed_by, install.version, "Install nsys 2023.4 or later" if is_old else None)


def _probe_environment() -> dict[str, str]:
    """The user's own settings could hide the probe's range."""
    settings = {setting.variable for setting in _native.settings()} | {"NVTX_DISABLE"}
    return {name: value for name, value in os.environ.items() if name not in settings}


def _range_through_nsys(nsys: Install, folder: Path, count_ranges: CountRanges) -> str | None:
    request = commands.Request(["--trace=nvtx", "--sample=none", "--cpuctxsw=none"])
    command = [str(nsys.path), *commands.nsys_arguments(request, macros.escaped(folder / "probe")), *_PROBE, "range"]

    def attempt(ticket: Path) -> tuple[helper.Outcome, bool]:
        outcome = helper.run(command, _TIMEOUT, _probe_environment() | {agent.MARK: str(ticket)})
        return outcome, agent.is_said_lost(outcome.output) and not (folder / "probe.nsys-rep").exists()

    outcome, _ = agent.with_restarts(nsys.path, attempt)
    if not (folder / "probe.nsys-rep").exists():
        return f"nsys made no report: {export.importer_fault(nsys) or outcome.last_line}"
    try:
        count = count_ranges(folder / "probe.nsys-rep", probe.RANGE_NAME)
    except Error as error:
        return f"its report cannot be read: {error}"
    return None if count == 1 else f"the report has the range {count} times, not once"


def _kernel_through_ncu(ncu: Install) -> str | None:
    # One cheap counter, and no change to the card's clocks.
    options = [
        "--nvtx",
        "--print-nvtx-rename",
        "kernel",
        "--clock-control",
        "none",
        "--metrics",
        "sm__cycles_elapsed.avg",
    ]
    outcome = helper.run([ncu.path, *options, *_PROBE, "kernel"], _TIMEOUT, _probe_environment())
    if outcome.status == 0 and probe.RANGE_NAME in outcome.output and "sm__cycles_elapsed" in outcome.output:
        return None
    return f"The system is at fault, not your program: {failures.explain_ncu(outcome.output) or outcome.last_line}"


def _source_counters(ncu: Install | None) -> Part:
    name, needed_by = "counters by instruction", "ncu --inside"
    if not ncu:
        return Part(name, "skipped", needed_by)
    outcome = helper.run([ncu.path, "--list-sections"], _TIMEOUT)
    fault = f"This ncu lacks the section {commands.SOURCE_SECTION}: {outcome.last_line}"
    return _judged(name, needed_by, "", None if commands.SOURCE_SECTION in outcome.output else fault)


def _device_regions(gpu: dict[str, Any]) -> Part:
    try:
        _environment.include_folder()
        fault = _native.missing
    except Error as error:
        fault = str(error)
    where = "on the GPU and the host" if "gpu" in gpu else "on the host"
    return _judged("nvtxbridge/device.h", "device regions", "" if fault else where, fault)


def _optional(name: str, needed_by: str, version: str | None, remedy: str) -> Part:
    return Part(
        name, "ok" if version else "missing", needed_by, version or "", "" if version else remedy, optional=True
    )


def _program_version(*candidates: str | None) -> str | None:
    for program in filter(None, candidates):
        outcome = helper.run([program, "--version"], discovery.VERSION_TIMEOUT)
        if outcome.status == 0 and (version := re.search(r"\d+\.\d+\.\d+", outcome.output)):
            return version[0]
    return None


def _toolkit_version() -> str | None:
    headers = toolkit.from_pathfinder("p.find_nvidia_header_directory('cudart')")
    number = re.search(r"#define CUDART_VERSION\s+(\d+)", _read(f"{headers}/cuda_runtime_api.h")) if headers else None
    return f"{int(number[1]) // 1000}.{int(number[1]) % 1000 // 10}" if number else None


def _build_parts() -> Iterator[Part]:
    building = "building programs"
    remedy = "Install the CUDA toolkit, or set CUDA_HOME"
    yield _optional("CUDA toolkit", building, _toolkit_version(), remedy)
    yield _optional("nvcc", building, _program_version(toolkit.find("nvcc")), remedy)
    disassembler = _program_version(toolkit.find("nvdisasm"))
    yield _optional("nvdisasm", "reading machine code", disassembler, remedy)
    cupti = toolkit.from_pathfinder("p.load_nvidia_dynamic_lib('cupti').abs_path")
    yield _optional("CUPTI", "other profilers", cupti and Path(cupti).resolve().name, "Nsight brings its own")
    roots = [os.environ[name] for name in ("NVBIT_PATH", "NVBIT_HOME", "NVBIT_ROOT") if os.environ.get(name)]
    header = "".join(_read(f"{root}/{folder}/nvbit.h") for root in roots for folder in (".", "core", "include"))
    nvbit = re.search(r'NVBIT_VERSION\s+"([^"]+)"', header)
    version = nvbit[1] if nvbit else "found" if header else ""
    yield _optional("NVBit", "other profilers", version, "If you have it, set NVBIT_PATH")
    yield _optional("C++ compiler", building, _program_version(os.environ.get("CXX"), "c++", "clang++"), "Install g++")
    yield _optional("CMake", building, _program_version("cmake"), "pip install cmake")


def _report_part() -> Part:
    version = None
    if importlib.util.find_spec("ncu_report"):
        version = "found"
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            version = importlib.metadata.version("ncu-report")
    return _optional("ncu-report", "reading .ncu-rep", version, "pip install ncu-report")


def python_parts(program: str) -> list[Part]:
    """As the launchers would start it."""
    environ = _probe_environment()
    with contextlib.suppress(_environment.UnusablePath):  # _library says so
        environ |= _environment.for_python(environ)
    own = {name: list(_install.modules_of(connector)) for name, connector in _install.connectors().items()}
    python = interpreters.inspect(program, environ, ["numba_cuda", *(name for names in own.values() for name in names)])
    parts = [_judged("Python", "Python connectors", f"{python.version}, {shutil.which(program)}", python.fault)]
    for name, modules in (python.connectors or own).items():
        parts += (_optional(module, f"{name} connector", python.packages.get(module), "") for module in modules)
    return [*parts, _optional("numba-cuda", "numba connector", python.packages.get("numba_cuda"), "")]


def program_part(program: str) -> Part:
    kokkos = programs.inspect(program)
    name, needed_by = f"Kokkos in {os.path.basename(program)}", "Kokkos ranges"
    if not kokkos.is_binary:
        return Part(
            name,
            "skipped",
            needed_by,
            remedy="This is a script. Name the Python, the program or the extension module (.so) that it runs",
        )
    if not kokkos.present:
        return Part(
            name, "missing", needed_by, remedy="No Kokkos in it or in the libraries it links; it may load one later"
        )
    return (
        _judged(name, needed_by, f"reads {kokkos.variable}", None)
        if kokkos.loads_tools
        else _judged(name, needed_by, "", programs.NO_TOOLS)
    )


def _system_parts(count_ranges: CountRanges) -> Iterator[Part]:
    yield _library()
    gpu = describe_gpu()
    yield from _driver_parts(gpu)
    yield counter_permission(_read("/proc/driver/nvidia/params"), _read("/proc/self/status"))

    nsys, part = _find("nsys")
    yield part
    if nsys:
        yield _judged("nsys importer", "nsys reports", "", export.importer_fault(nsys))
    if nsys and not _native.missing:
        with tempfile.TemporaryDirectory(prefix="nvtxbridge-") as folder:
            fault = _range_through_nsys(nsys, Path(folder), count_ranges)
        yield _judged("a range through nsys", "nvtxbridge nsys", "", fault)
    else:
        yield Part("a range through nsys", "skipped", "nvtxbridge nsys")

    ncu, part = _find("ncu")
    yield part
    yield (
        ncu_suits_driver(ncu.version, gpu["cuda"])
        if ncu and gpu.get("cuda")
        else Part("ncu suits the driver", "skipped", "ncu")
    )
    if ncu and "gpu" in gpu and not _native.missing:
        yield _judged("a kernel through ncu", "nvtxbridge ncu", "", _kernel_through_ncu(ncu))
    else:
        yield Part("a kernel through ncu", "skipped", "nvtxbridge ncu")
    yield _source_counters(ncu)
    yield _device_regions(gpu)
    yield from _build_parts()
    yield _report_part()


def examine(program: str | None, count_ranges: CountRanges) -> list[Part]:
    """The program comes first, so that a wrong name fails at once."""
    if program and interpreters.is_python(program):
        of_program = python_parts(program)
    else:
        of_program = [program_part(program)] if program else []
        of_program[:0] = python_parts(sys.executable)
    return [*_system_parts(count_ranges), *of_program]
