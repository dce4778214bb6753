"""The calls through which each GPU instruction was inlined. ncu-report knows only its innermost line."""

import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from nvtxbridge._messages import Error
from nvtxbridge.nsight import helper, toolkit
from nvtxbridge.report.model.keys import Site
from nvtxbridge.report.symbols.binaries import FRAMEWORK_SOURCE

Chain = tuple[Site, ...]
"""Innermost first."""

_LINE = re.compile(r'\s*(?://## File "(.*?)", line (\d+)|/\*([0-9a-f]+)\*/\s|\.section\s+\.text\.([^,]+),)')
_GPU_LIBRARY = re.compile(
    r"/targets/[^/]+/include/|/cuda[-\d.]*/(bin/\.\./)?include/|/(cub|thrust|cccl|cuda/std|cooperative_groups|crt)/"
    r"|/(sm_\d+_\w+|device_\w+_functions|cuda_[a-z]+\d+)\.h(pp)?$|-packages/(cupy|numba|numba_cuda|triton|nvidia)/"
)
_HEADER = re.compile(r"\.(h|hh|hpp|hxx|cuh|inl|ipp|tpp)$|/[^./]*$")


def disassemble(cubin: bytes) -> dict[str, dict[int, Chain]]:
    """By the function's mangled name, and the instruction's offset in it."""
    program = toolkit.find("nvdisasm")
    if not program:
        raise Error("it needs nvdisasm, which comes with the CUDA toolkit")
    with tempfile.TemporaryDirectory(prefix="nvtxbridge-") as folder:
        Path(folder, "module.cubin").write_bytes(cubin + b"\0")  # CuPy drops a module's last byte
        outcome = helper.run([program, "--print-code", "--print-line-info-inline", f"{folder}/module.cubin"], None)
    if outcome.status != 0:
        raise Error(f"{program} failed: {outcome.last_line}")
    functions: dict[str, dict[int, Chain]] = {}
    offsets: dict[int, Chain] = {}
    chain: Chain = ()
    pending: list[Site] = []
    for file, line, offset, function in (
        found.groups() for found in map(_LINE.match, outcome.output.split("\n")) if found
    ):
        if function:
            offsets, chain = functions.setdefault(function, {}), ()
        elif file:
            pending.append(Site(os.path.normpath(file), int(line), ""))
        elif offset:
            offsets[int(offset, 16)] = chain = tuple(pending) or chain
            pending = []
    return functions


def is_users(site: Site) -> bool:
    return not (FRAMEWORK_SOURCE.search(site.file) or _GPU_LIBRARY.search(site.file))


def users_line(chain: Sequence[Site]) -> Site:
    """The innermost line outside all headers or, for a kernel that lives in a header, the innermost one in that."""
    own = list(filter(is_users, chain))
    if not own:
        return chain[-1]
    in_sources = [site for site in own if not _HEADER.search(site.file)]
    return (in_sources or [site for site in own if site.file == own[-1].file])[0]
