"""What ncu's error messages mean."""

import re

PERMISSION_REMEDY = (
    "Run as root (in a container, with CAP_SYS_ADMIN), or have an administrator load the nvidia module with "
    "NVreg_RestrictProfilingToAdminUsers=0. A plain `nvtxbridge nsys` needs no counters"
)

NO_PERMISSION = f"the GPU's counters are for administrators only. {PERMISSION_REMEDY}"
COUNTERS_IN_USE = "DCGM or another profiler holds the GPU's counters. Stop it, or pause it with `dcgmi profile --pause`"
NO_DRIVER = "ncu finds no NVIDIA driver or GPU here. `nvtxbridge record` works without one"

_KNOWN = {
    "ERR_NVGPUCTRPERM": NO_PERMISSION,
    "driver resource (was|is) unavailable|resource unavailable": COUNTERS_IN_USE,
    "driver is not compatible|driver not compatible": (
        "this ncu is newer than the driver. Set NVTXBRIDGE_NCU to an older one from `nvtxbridge which --all ncu`, "
        "or update the driver"
    ),
    "lock file|InterprocessLockFailed": ("ncu's lock file belongs to another user. Set TMPDIR to a folder of your own"),
    r"libcuda\.so|no CUDA.capable device|failed to connect to the CUDA driver": NO_DRIVER,
    "LibraryNotLoaded|not supported on (this )?device": (
        "ncu cannot reach the counters of this GPU, as in some sandboxes and virtual machines. `nvtxbridge nsys` "
        "needs no counters"
    ),
    "Failed to prepare kernel|Unknown ?Error": (
        "ncu could not prepare the kernel, which usually comes from the system's set-up and not from the program. "
        "`nvtxbridge doctor` profiles a tiny kernel: if that fails too, tell the administrator"
    ),
}


def explain_ncu(log: str) -> str | None:
    errors = "\n".join(line for line in log.splitlines() if line.startswith("==ERROR=="))
    return next((cause for pattern, cause in _KNOWN.items() if re.search(pattern, errors, re.IGNORECASE)), None)
