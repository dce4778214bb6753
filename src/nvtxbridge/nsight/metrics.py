"""`nsys --metrics`: the options with which nsys samples the GPU's counters, if it can."""

import re

from nvtxbridge._messages import warn
from nvtxbridge.nsight import discovery, failures, helper
from nvtxbridge.nsight.commands import Request

RATE_HZ = 5000
"""Half of nsys's own. It still measures kernels of half a millisecond."""
_DEVICES = ("--gpu-metrics-devices", "--gpu-metrics-device")  # nsys 2024.4 and earlier know only the second


def _why_not(answer: str) -> str:
    if re.search("privilege|ERR_NVGPUCTRPERM", answer):
        return failures.NO_PERMISSION
    if "Already under profiling" in answer:
        return failures.COUNTERS_IN_USE
    return "nsys finds no GPU whose counters it can sample"


def options(nsys: discovery.Install, request: Request) -> list[str]:
    """nsys would refuse to start the program at all, so it is asked first."""
    rate = [] if request.has("--gpu-metrics-frequency") else [f"--gpu-metrics-frequency={RATE_HZ}"]
    if request.has(*_DEVICES):
        return rate
    for option in _DEVICES:
        answer = helper.run([nsys.path, "profile", f"{option}=help"], discovery.VERSION_TIMEOUT).output
        if not re.search("unrecogni[sz]ed option", answer):
            break
    if re.search(r"^\s*\d+: ", answer, re.MULTILINE):
        return [f"{option}={'cuda-visible' if 'cuda-visible' in answer else 'all'}", *rate]
    warn(f"profiling without --metrics: {_why_not(answer)}")
    return []
