"""A launch-bound Kokkos CUDA program. A process has one tool, so here whole runs take turns, in random order.
The fastest batch of each set-up counts, since other users of the machine only ever add time. Rounds go on
until the control is within 1%."""

import random
import re

import pytest

from nvtxbridge import _native
from support import need_path, run

FEWEST_ROUNDS, MOST_ROUNDS = 5, 30


@pytest.mark.gpu
def test_launch_bound_program(gpu, nsys, plain_host, measure, record_ratio):
    program = need_path("NVTXBRIDGE_TEST_KOKKOS_CUDA") / "launch_bound"
    bridge, upstream = (
        {"KOKKOS_TOOLS_LIBS": path} for path in (_native.library_path(), need_path("NVTXBRIDGE_TEST_UPSTREAM"))
    )
    profiler = [nsys, "profile", "-t", "cuda,nvtx", "-s", "none", "--cpuctxsw=none", "-f", "true", "-o", "out"]
    setups = {
        "no tool": ([], {}),
        "control": ([], {}),
        "empty": ([], {"KOKKOS_TOOLS_LIBS": plain_host.folder / "libempty.so"}),
        "bridge": ([], bridge),
        "recording": ([], bridge | {"NVTXBRIDGE_OUTPUT": "recording"}),
        "nsys": (profiler, {}),
        "nsys with the bridge": (profiler, bridge),
        "nsys with upstream": (profiler, upstream),
    }
    times = {name: [] for name in setups}

    def run_all():
        chance = random.Random(1)
        for done in range(1, MOST_ROUNDS + 1):
            for name in chance.sample(list(setups), len(setups)):
                prefix, env = setups[name]
                times[name].append(float(re.search(r"result (\S+)", run(*prefix, program, env=env).stdout)[1]))
            if done >= FEWEST_ROUNDS and abs(min(times["control"]) / min(times["no tool"]) - 1) <= 0.01:
                return

    measure(run_all)
    ns = {name: min(values) for name, values in times.items()}
    for case, ours, baseline in (
        ("the bridge, no profiler: against no tool", "bridge", "no tool"),
        ("the bridge, no profiler: against an empty tool", "bridge", "empty"),
        ("an empty tool: against no tool", "empty", "no tool"),
        ("recording: against no tool", "recording", "no tool"),
        ("nsys with the bridge: against nsys alone", "nsys with the bridge", "nsys"),
        ("nsys with the bridge: against the upstream connector", "nsys with the bridge", "nsys with upstream"),
        ("control, no tool against itself", "control", "no tool"),
    ):
        record_ratio(f"Kokkos CUDA launch, {case}", ns[ours], ns[baseline])
