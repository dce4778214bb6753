"""A launch-bound Kokkos CUDA program. A process has one tool, so here whole runs take turns, in random order.
The fastest batch of each set-up counts, since other users of the machine only ever add time."""

import random
import re

import pytest

from nvtxbridge import _native
from support import need_path, run


@pytest.mark.gpu
def test_launch_bound_program(gpu, nsys, measure, record_ratio):
    program = need_path("NVTXBRIDGE_TEST_KOKKOS_CUDA") / "launch_bound"
    bridge, upstream = (
        {"KOKKOS_TOOLS_LIBS": path} for path in (_native.library_path(), need_path("NVTXBRIDGE_TEST_UPSTREAM"))
    )
    profiler = [nsys, "profile", "-t", "cuda,nvtx", "-s", "none", "--cpuctxsw=none", "-f", "true", "-o", "out"]
    setups = {
        "no tool": ([], {}),
        "control": ([], {}),
        "bridge": ([], bridge),
        "recording": ([], bridge | {"NVTXBRIDGE_OUTPUT": "recording"}),
        "nsys": (profiler, {}),
        "nsys with the bridge": (profiler, bridge),
        "nsys with upstream": (profiler, upstream),
    }
    times = {name: [] for name in setups}

    def run_all():
        for name in random.Random(1).sample(list(setups) * 5, 5 * len(setups)):
            prefix, env = setups[name]
            times[name].append(float(re.search(r"result (\S+)", run(*prefix, program, env=env).stdout)[1]))

    measure(run_all)
    ns = {name: min(values) for name, values in times.items()}
    for case, ours, baseline in (
        ("the bridge, no profiler: against no tool", "bridge", "no tool"),
        ("recording: against no tool", "recording", "no tool"),
        ("nsys with the bridge: against nsys alone", "nsys with the bridge", "nsys"),
        ("nsys with the bridge: against the upstream connector", "nsys with the bridge", "nsys with upstream"),
        ("control, no tool against itself", "control", "no tool"),
    ):
        record_ratio(f"Kokkos CUDA launch, {case}", ns[ours], ns[baseline])
