"""A launch-bound Kokkos CUDA program, in which the tools take turns."""

import re

import pytest

from nvtxbridge import _native
from support import QUICK, need_path, run

from .rounds import against_the_first

pytestmark = pytest.mark.gpu

MOST_RUNS = 5


@pytest.fixture
def time_launches(gpu, measure):
    """Rounds are added until the control is within 1%."""
    program = need_path("NVTXBRIDGE_TEST_KOKKOS_CUDA") / "launch_bound"

    def until_steady(rounds, tools, profiler, env):
        tools = {"none": "none", "control": "none", "bridge": "loaded", **tools}
        env, found = {"KOKKOS_TOOLS_LIBS": _native.library_path(), **env}, []
        for _ in range(MOST_RUNS):
            output = run(*profiler, program, rounds, *tools.values(), env=env).stdout
            found += [list(map(float, line.split())) for line in re.findall(r"result ([\d. ]+)\n", output)]
            ns = against_the_first(dict(zip(tools, zip(*found, strict=True), strict=True)))
            if abs(ns["control"] / ns["none"] - 1) <= 0.01:
                break
        return ns

    return lambda rounds, tools, profiler=(), **env: measure(lambda: until_steady(rounds, tools, profiler, env))


def test_no_profiler(time_launches, plain_host, record_ratio):
    ns = time_launches(600, {"empty": plain_host.folder / "libempty.so"})
    record_ratio("Kokkos CUDA launch, the bridge, no profiler: against no tool", ns["bridge"], ns["none"])
    record_ratio("Kokkos CUDA launch, the bridge, no profiler: against an empty tool", ns["bridge"], ns["empty"])
    record_ratio("Kokkos CUDA launch, an empty tool: against no tool", ns["empty"], ns["none"])
    record_ratio("Kokkos CUDA launch, control, no tool against itself", ns["control"], ns["none"])


def test_recording(time_launches, record_ratio):
    ns = time_launches(600, {}, NVTXBRIDGE_OUTPUT="recording")
    record_ratio("Kokkos CUDA launch, recording: against no tool", ns["bridge"], ns["none"])
    record_ratio("Kokkos CUDA launch, recording: control, no tool against itself", ns["control"], ns["none"])


def test_under_nsys(time_launches, nsys, record_ratio):
    profiler = [nsys, "profile", "-t", "cuda,nvtx", *QUICK, "-f", "true", "-o", "out"]
    ns = time_launches(150, {"upstream": need_path("NVTXBRIDGE_TEST_UPSTREAM")}, profiler)
    case = "Kokkos CUDA launch, nsys with the bridge"
    record_ratio(f"{case}: against nsys alone", ns["bridge"], ns["none"])
    record_ratio(f"{case}: against the upstream connector", ns["bridge"], ns["upstream"])
    record_ratio("Kokkos CUDA launch, nsys: control, no tool against itself", ns["control"], ns["none"])
