"""The CUDA toolkit's programs and libraries, wherever they are installed."""

import functools
import importlib.util
import shutil
import sys

from nvtxbridge.nsight import helper

_TIMEOUT = 120.0


def from_pathfinder(expression: str) -> str | None:
    """In another process, since cuda-pathfinder loads the libraries that it finds."""
    outcome = helper.run([sys.executable, "-c", f"import cuda.pathfinder as p; print({expression} or '')"], _TIMEOUT)
    return outcome.last_line if outcome.status == 0 and outcome.output.strip() else None


def _from_triton(program: str) -> str | None:
    """Triton brings some of the programs along, and so PyTorch's users have them without a toolkit."""
    triton = importlib.util.find_spec("triton")
    folders = triton.submodule_search_locations if triton else None
    return shutil.which(program, path=f"{folders[0]}/backends/nvidia/bin") if folders else None


@functools.cache
def find(program: str) -> str | None:
    return (
        shutil.which(program) or from_pathfinder(f"p.find_nvidia_binary_utility({program!r})") or _from_triton(program)
    )
