"""Kernels whose distance from the GPU's limit is known. It prints the rate of each, in bytes or FLOP per second by
CUDA's events, and the memory's bandwidth and the cycles of all multiprocessors by the driver's figures."""

import json

import torch

import nvtxbridge

SIDE, ELEMENTS, REPEATS = 8192, 1 << 28, 6
source, target = torch.ones(2, ELEMENTS, device="cuda")
single = torch.randn(SIDE, SIDE, device="cuda")
half, product_flops, rates = single.bfloat16(), 2 * SIDE**3, {}


def measure(name, amount, function):
    for _ in range(REPEATS):  # the GPU is then still busy when the timed calls are launched
        function()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    with nvtxbridge.region(name):
        for _ in range(REPEATS):
            function()
    end.record()
    end.synchronize()
    rates[name] = amount * REPEATS / start.elapsed_time(end) * 1e3


@nvtxbridge.region("stated", bytes=2 * source.nbytes)
def without_a_model():
    torch.atan(source, out=target)


@torch.autocast("cuda", torch.bfloat16)
def under_autocast():
    torch.mm(single, single)


measure("copy", 2 * source.nbytes, lambda: target.copy_(source))
measure("add", 3 * source.nbytes, lambda: target.add_(source))
measure("given", 2 * source.nbytes, without_a_model)
measure("bf16", product_flops, lambda: half @ half)
measure("fp32", product_flops, lambda: single @ single)
measure("autocast", product_flops, under_autocast)
torch.set_float32_matmul_precision("high")
measure("tf32", product_flops, lambda: single @ single)

fused = torch.compile(lambda a, b: (a * b).relu() + 1)
measure("compiled", 3 * source.nbytes, lambda: fused(source, target))
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    half @ half
measure("replayed", product_flops, graph.replay)
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    fused(source, target)
measure("compiled and replayed", 3 * source.nbytes, graph.replay)

gpu = torch.cuda.get_device_properties(0)
rates["bandwidth"] = 2e3 * gpu.memory_clock_rate * gpu.memory_bus_width / 8
rates["cycles"] = 1e3 * gpu.clock_rate * gpu.multi_processor_count
print(json.dumps(rates))
