"""A launch-bound PyTorch model. Contenders share a process where they can be switched on and off. The others
cannot: nsys's options hold for a whole run, and torch.profiler and Proton leave CUPTI attached."""

import json
import re
import sys
from pathlib import Path

import pytest

from support import need_module, run

STEPS = [sys.executable, Path(__file__).with_name("torch_steps.py"), "cuda"]


@pytest.mark.gpu
def test_launch_bound_training_step(gpu, nsys, measure, record_ratio):
    need_module("torch"), need_module("triton")
    profiler = [nsys, "profile", "-t", "cuda,nvtx", "-s", "none", "--cpuctxsw=none", "-f", "true", "-o", "out"]
    commands = {
        "alone": [*STEPS, 40, "bare", "control", "installed", "recording"],
        "nsys": [*profiler, *STEPS, 20, "bare", "installed", "emit_nvtx"],
        "nsys --pytorch": [*profiler, "--pytorch=functions-trace,autograd-nvtx", *STEPS, 20, "bare"],
        "torch.profiler": [*STEPS, 6, "torch.profiler"],
        "proton": [*STEPS, 6, "proton"],
    }
    ms = measure(
        lambda: {name: json.loads(re.search("result (.*)", run(*words).stdout)[1]) for name, words in commands.items()}
    )
    print(ms)
    bare, under_nsys = ms["alone"]["bare"], ms["nsys"]["bare"]
    added = ms["nsys"]["installed"] - under_nsys
    for case, ours, baseline, target in (
        ("added under nsys: against nsys --pytorch", added, ms["nsys --pytorch"]["bare"] - under_nsys, 0.6),
        ("added under nsys: against emit_nvtx", added, ms["nsys"]["emit_nvtx"] - under_nsys, None),
        ("nsys with the bridge: against nsys alone", ms["nsys"]["installed"], under_nsys, None),
        ("recording: against no tool", ms["alone"]["recording"], bare, 1.25),
        ("installed, nothing listening: against no tool", ms["alone"]["installed"], bare, 1.01),
        (
            "torch.profiler, which also times the GPU: against no tool",
            ms["torch.profiler"]["torch.profiler"],
            bare,
            None,
        ),
        ("Proton, which also times the GPU: against no tool", ms["proton"]["proton"], bare, None),
        ("control, no tool against itself", ms["alone"]["control"], bare, None),
    ):
        record_ratio(f"PyTorch step, {case}", ours, baseline, "ms", target)
