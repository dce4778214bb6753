"""What the bridge costs outside a window. In one process, it takes turns with no bridge in an idle nsys session. The
comparison with no tool at all needs separate processes, which take turns too."""

import json
import re
import statistics
import sys
from pathlib import Path

import pytest

from support import CLI, QUICK, cli, need_module, need_path, run

from .rounds import against_the_first

NEVER = "1000000000:1000000000"
WAITING = [*CLI, "nsys", *QUICK, "--steps", NEVER]
PROCESSES = 5


def never_reached(*command):
    done = run(*WAITING, *command, status=1, env={"OMP_NUM_THREADS": 1})
    assert re.search(r"there were only [\d,]+ steps of", done.stderr), done.stderr
    return done.stdout


def in_turns(alone, waiting):
    """The middle process of each."""
    return map(statistics.median, zip(*((alone(), waiting()) for _ in range(PROCESSES)), strict=True))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_launch_bound_training_step(request, nsys, measure, record_ratio, device):
    need_module("torch")
    if device == "cuda":
        request.getfixturevalue("gpu")
    steps = [sys.executable, Path(__file__).with_name("torch_steps.py"), device]

    def times(output):
        return json.loads(re.search("result (.*)", output)[1])

    ms = measure(lambda: times(never_reached(*steps, 150, "bare", "control", "installed")))
    alone, waiting = in_turns(
        lambda: times(run(*steps, 20, "bare", env={"OMP_NUM_THREADS": 1}).stdout)["bare"],
        lambda: times(never_reached(*steps, 20, "installed"))["installed"],
    )
    case = f"PyTorch step on {device} outside a window"
    record_ratio(f"{case}: against an idle nsys", ms["installed"], ms["bare"], "ms", 1.02)
    record_ratio(f"{case}: control, an idle nsys against itself", ms["control"], ms["bare"], "ms")
    record_ratio(f"{case}: against no tool", waiting, alone, "ms")


@pytest.mark.gpu
def test_tiny_kokkos_launch(gpu, nsys, plain_host, measure, record_ratio):
    """The kernel itself is the marker, which is the costliest case."""
    program = need_path("NVTXBRIDGE_TEST_KOKKOS_CUDA") / "launch_bound"
    cli("record", program, 1, "loaded")

    def columns(output):
        return list(zip(*(map(float, line.split()) for line in re.findall(r"result ([\d. ]+)\n", output)), strict=True))

    tools = {"none": "none", "control": "none", "bridge": "loaded", "empty": plain_host.folder / "libempty.so"}
    found = measure(lambda: columns(never_reached(program, 2000, *tools.values())))
    ns = against_the_first(dict(zip(tools, found, strict=True)))
    alone, waiting = in_turns(
        lambda: statistics.median(columns(run(program, 300, "none").stdout)[0]),
        lambda: statistics.median(columns(never_reached(program, 300, "loaded"))[0]),
    )
    case = "Kokkos CUDA launch outside a window"
    record_ratio(f"{case}: against an idle nsys", ns["bridge"], ns["none"], target=1.02)
    record_ratio(f"{case}: an empty tool against an idle nsys", ns["empty"], ns["none"])
    record_ratio(f"{case}: control, an idle nsys against itself", ns["control"], ns["none"])
    record_ratio(f"{case}: against no tool", waiting, alone)
