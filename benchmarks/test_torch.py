"""A launch-bound PyTorch model. Contenders share a process where they can be switched on and off. The others
cannot: nsys's options hold for a whole run, and torch.profiler and Proton leave CUPTI attached."""

import json
import re
import sys
from pathlib import Path

import pytest

from support import need_module, run

STEPS = [sys.executable, Path(__file__).with_name("torch_steps.py")]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_launch_bound_training_step(request, nsys, measure, record_ratio, device):
    need_module("torch")
    steps, traced = [*STEPS, device], "cuda,nvtx" if device == "cuda" else "nvtx"
    profiler = [nsys, "profile", "-t", traced, "-s", "none", "--cpuctxsw=none", "-f", "true", "-o", "out"]
    commands = {
        "alone": [*steps, 100, "bare", "control", "installed", "recording"],
        "nsys": [*profiler, *steps, 20, "bare", "installed", *["emit_nvtx"] * (device == "cuda")],
        "torch.profiler": [*steps, 12, *["bare"] * (device == "cpu"), "torch.profiler"],
    }
    order = list(commands)
    if device == "cuda":  # these need a PyTorch with CUDA
        request.getfixturevalue("gpu"), need_module("triton")
        commands["nsys --pytorch"] = [*profiler, "--pytorch=functions-trace,autograd-nvtx", *steps, 20, "bare"]
        commands["proton"] = [*steps, 6, "proton"]
        # Processes differ in speed, so the two whose difference is the baseline run three times. The middle one counts.
        order += ["proton", "nsys --pytorch", *["nsys", "nsys --pytorch"] * 2]

    def run_all():
        runs = {name: [] for name in order}
        for name in order:
            times = json.loads(re.search("result (.*)", run(*commands[name], env={"OMP_NUM_THREADS": 1}).stdout)[1])
            print(name, times)
            runs[name].append(times)
        return {name: sorted(own, key=lambda times: times.get("bare", 0))[len(own) // 2] for name, own in runs.items()}

    ms = measure(run_all)
    bare, under_nsys, profiled = ms["alone"]["bare"], ms["nsys"]["bare"], ms["torch.profiler"]
    cases = [
        ("nsys with the bridge: against nsys alone", ms["nsys"]["installed"], under_nsys, None),
        ("recording: against no tool", ms["alone"]["recording"], bare, 1.25),
        ("installed, nothing listening: against no tool", ms["alone"]["installed"], bare, 1.01),
        ("torch.profiler: against no tool", profiled["torch.profiler"], profiled.get("bare", bare), None),
        ("control, no tool against itself", ms["alone"]["control"], bare, None),
    ]
    if device == "cuda":
        added = ms["nsys"]["installed"] - under_nsys
        cases += [
            ("added under nsys: against nsys --pytorch", added, ms["nsys --pytorch"]["bare"] - under_nsys, 0.6),
            ("added under nsys: against emit_nvtx", added, ms["nsys"]["emit_nvtx"] - under_nsys, None),
            ("Proton: against no tool", ms["proton"]["proton"], bare, None),
        ]
    for case, ours, baseline, target in cases:
        record_ratio(f"PyTorch step on {device}, {case}", ours, baseline, "ms", target)
