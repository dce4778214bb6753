"""Times a launch-bound training step: `torch_steps.py DEVICE BATCHES CONTENDER...`. The contenders take turns in
random order. Prints each one's milliseconds per step, from the first one's lower quartile, since noise only adds
time."""

import contextlib
import json
import random
import statistics
import sys
import time
from pathlib import Path

import torch
from rounds import against_the_first

import nvtxbridge

sys.path.append(str(Path(__file__).parents[1] / "tests/programs"))
from torch_app import training_step


@contextlib.contextmanager
def installed():
    nvtxbridge.install("torch")
    yield
    nvtxbridge.uninstall()


@contextlib.contextmanager
def recording():
    with installed(), nvtxbridge.profile():
        yield


@contextlib.contextmanager
def proton():
    import triton.profiler

    triton.profiler.start("proton")
    yield
    triton.profiler.finalize()


CONTENDERS = {
    "bare": contextlib.nullcontext,
    "control": contextlib.nullcontext,
    "installed": installed,
    "recording": recording,
    "emit_nvtx": torch.autograd.profiler.emit_nvtx,
    "torch.profiler": torch.profiler.profile,
    "proton": proton,
}


def main(device, batches, *names):
    nvtxbridge.uninstall()  # as a launcher has installed it
    step = training_step(device, depth=6, width=64)
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None

    def milliseconds(steps):
        wait()
        start = time.perf_counter()
        for _ in range(steps):
            step()
        wait()
        return (time.perf_counter() - start) / steps * 1e3

    milliseconds(10)
    times = {name: [] for name in names}
    for _ in range(int(batches)):
        for name in random.sample(names, len(names)):
            with CONTENDERS[name]():
                milliseconds(1)
                times[name].append(milliseconds(3))
    print("result", json.dumps(against_the_first(times, lambda first: statistics.quantiles(first)[0])))


if __name__ == "__main__":
    main(*sys.argv[1:])
