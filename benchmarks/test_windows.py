"""What the bridge costs outside a window, and how well a window agrees with a whole profile.

In one process, the bridge takes turns with no bridge in an idle nsys session. The comparison with no tool at all needs
separate processes, which take turns too."""

import json
import re
import statistics
import sys
from pathlib import Path

import pytest

from nvtxbridge.report import load
from support import CLI, PROGRAMS, QUICK, cli, need_module, need_path, run

from .rounds import against_the_first

NEVER = "1000000000:1000000000"
WAITING = [*CLI, "nsys", *QUICK, "--steps", NEVER]
PROCESSES = 3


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
    cli("record", "-o", "names", program, 1, "loaded")
    marked = ["--marker", max(load("names").rows, key=lambda row: row.count).name, program]

    def columns(output):
        return list(zip(*(map(float, line.split()) for line in re.findall(r"result ([\d. ]+)\n", output)), strict=True))

    tools = {"none": "none", "control": "none", "bridge": "loaded", "empty": plain_host.folder / "libempty.so"}
    found = measure(lambda: columns(never_reached(*marked, 2000, *tools.values())))
    ns = against_the_first(dict(zip(tools, found, strict=True)))
    alone, waiting = in_turns(
        lambda: statistics.median(columns(run(program, 300, "none").stdout)[0]),
        lambda: statistics.median(columns(never_reached(*marked, 300, "loaded"))[0]),
    )
    case = "Kokkos CUDA launch outside a window"
    record_ratio(f"{case}: against an idle nsys", ns["bridge"], ns["none"], target=1.02)
    record_ratio(f"{case}: an empty tool against an idle nsys", ns["empty"], ns["none"])
    record_ratio(f"{case}: control, an idle nsys against itself", ns["control"], ns["none"])
    record_ratio(f"{case}: against no tool", waiting, alone)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("case", "mode", "steps", "processes"),
    [
        ("eager PyTorch that keeps the GPU busy", "large", "20:39", 1),
        ("launch-bound eager PyTorch", "small", "100:199", PROCESSES),
        ("a replayed graph", "graph", "300:319", PROCESSES),
    ],
    ids=["large", "small", "graph"],
)
def test_a_window_against_a_whole_profile(gpu, nsys, measure, record_ratio, case, mode, steps, processes):
    need_module("torch")
    job = [sys.executable, PROGRAMS / "long_job.py", mode, int(steps.partition(":")[2]) + 5]

    def profile(*options):
        cli("nsys", *QUICK, *options, "-f", "-o", "out", *job)
        found = load("out", steps=steps).steps
        return found.mean_ns / 1e6, sum(cost.ns for cost in found.of("compute").values()) / found.counted / 1e6

    rounds = measure(lambda: [(*profile(), *profile("--steps", steps)) for _ in range(processes)])
    print(rounds)
    whole, whole_gpu, window, window_gpu = map(statistics.median, zip(*rounds, strict=True))
    record_ratio(f"A window's step, {case}: against a whole profile's", window, whole, "ms", 1.05)
    record_ratio(f"A window's GPU time, {case}: against a whole profile's", window_gpu, whole_gpu, "ms", 1.05)
