"""What the bridge adds to the start of a Python, in CPU time. It is measured in this environment, whose many packages
are searched for plugins, and in a new one, whose Python starts faster because it has no .pth files to run."""

import os
import random
import statistics
import sys
from pathlib import Path

import pytest

from support import ROOT, run

ROUNDS = 60


def cpu_ms(command, environment):
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, environment, file_actions=quiet), 0)
    assert status == 0
    return (usage.ru_utime + usage.ru_stime) * 1000


def new_environment():
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    run(sys.executable, "-m", "pip", "--python", "venv/bin/python", "install", ROOT)
    return Path("venv/bin").absolute()


@pytest.mark.parametrize("where", ["this", "a new"])
def test_start_up(where, measure, record_ratio):
    programs = Path(sys.executable).parent if where == "this" else new_environment()
    nothing, launcher = [str(programs / "python"), "-c", "pass"], str(programs / "nvtxbridge")
    plain = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    launched = dict(entry.split("=", 1) for entry in run(launcher, "record", "env", "-0").stdout.split("\0")[:-1])
    setups = {
        "plain": (nothing, plain),
        "control": (nothing, plain),
        "launched": (nothing, {name: value for name, value in launched.items() if name != "PYTHONDONTWRITEBYTECODE"}),
        "path": ([launcher, "path"], plain),
    }
    times = {name: [] for name in setups}

    def run_all():
        for name in random.Random(1).sample(list(setups) * ROUNDS, ROUNDS * len(setups)):
            times[name].append(cpu_ms(*setups[name]))

    measure(run_all)
    ms = {name: statistics.median(values) for name, values in times.items()}
    for case, ours, target in (
        ("a Python under a launcher", "launched", 2),
        ("`nvtxbridge path`", "path", 3),
        ("control, itself", "control", None),
    ):
        record_ratio(
            f"Start-up in {where} environment, {case}: against `python -c pass`", ms[ours], ms["plain"], "ms", target
        )
