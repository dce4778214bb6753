"""Holds the estimate of a recording's cost against the truth: `recording_cost.py ROUNDS MODEL...`. Bare and recorded
steps take turns on one thread of the CPU, as in torch_steps.py, whose model is `transformer`."""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

import nvtxbridge

sys.path.append(str(Path(__file__).parents[1] / "tests/programs"))
from torch_app import training_step

STEPS = 6


def trained(model: nn.Module, *shape: int) -> Callable[[], None]:
    optimizer, batch = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9), torch.randn(shape)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


def stacked(depth: int, layers: Callable[[], list[nn.Module]]) -> nn.Module:
    return nn.Sequential(*(layer for _ in range(depth) for layer in layers()))


MODELS = {
    "transformer": lambda: training_step("cpu", depth=6, width=64),
    "wide-transformer": lambda: training_step("cpu", depth=2, width=256, length=64),
    "mlp": lambda: trained(stacked(30, lambda: [nn.Linear(32, 32), nn.Tanh()]), 8, 32),
    "cnn": lambda: trained(stacked(6, lambda: [nn.Conv2d(32, 32, 3), nn.BatchNorm2d(32), nn.ReLU()]), 8, 32, 32, 32),
}


def step_ns(step: Callable[[], object]) -> float:
    lengths = []
    for _ in range(STEPS):
        start = time.perf_counter_ns()
        step()
        lengths.append(time.perf_counter_ns() - start)
    return statistics.median(lengths)


def main(rounds: str, *names: str) -> None:
    torch.set_num_threads(1)
    for name in names:
        step, figures = MODELS[name](), []
        step_ns(step)
        for _ in range(int(rounds)):
            bare_ns = step_ns(step)
            nvtxbridge.install("torch")
            with nvtxbridge.profile() as run:
                recorded_ns = step_ns(step)
            nvtxbridge.uninstall()
            ranges = sum(row.count for row in run.report) / STEPS
            estimate_ns = run.report.steady.steps.profiler_ns / run.report.steady.steps.counted
            figures.append((ranges, bare_ns, recorded_ns - bare_ns, estimate_ns))
        ranges, bare_ns, added_ns, estimate_ns = map(statistics.median, zip(*figures, strict=True))
        print(
            f"{name}: {ranges:.0f} ranges, bare {bare_ns / 1e6:.2f} ms, recorded {(bare_ns + added_ns) / 1e6:.2f} ms, "
            f"estimated {(bare_ns + added_ns - estimate_ns) / 1e6:.2f} ms, {added_ns / ranges:.0f} ns a range"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
