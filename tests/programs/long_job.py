"""A job with many steps: `long_job.py MODE STEPS`. With 0 steps, it runs until there is a file called `stop`."""

import os
import sys

import nvtxbridge


def training(depth, width):
    from torch_app import training_step

    return training_step("cuda", depth=depth, width=width, batch=width // 32, length=width // 4)


def decoding():
    """As a server does, it captures its graph long before the steps of interest."""
    import torch
    from torch_app import Net

    torch.manual_seed(0)
    model, tokens = Net(4, 512).cuda(), torch.randint(256, (8, 64), device="cuda")
    with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
        model(tokens)
        torch.cuda.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            logits = model(tokens)

    def step():
        with nvtxbridge.region("decode"):
            graph.replay()
            return logits.max().item()

    return step


def cupy_graph():
    import cupy

    heavy = cupy.ElementwiseKernel("T a", "T b", "b = a; for (int k = 0; k < 500; k++) b = sin(b) + a", "heavy")
    stream, values = cupy.cuda.Stream(non_blocking=True), cupy.ones(1 << 20, cupy.float32)
    with stream:
        result = heavy(values) * 2
        stream.begin_capture()
        with nvtxbridge.region("physics"):
            heavy(values, result)
        cupy.multiply(result, 2, result)
        graph = stream.end_capture()

    def step():
        with nvtxbridge.region("decode"), stream:
            graph.launch()
            return result[0].get()

    return step


def main(mode, steps):
    makers = {"small": lambda: training(6, 64), "large": lambda: training(4, 1024), "graph": decoding}
    step, result = makers.get(mode, cupy_graph)(), None
    with nvtxbridge.region("job"):
        for _ in range(int(steps)) if int(steps) else iter(is_wanted, False):
            result = step()
    print("result", float(result))


def is_wanted():
    return not os.path.exists("stop")


if __name__ == "__main__":
    main(*sys.argv[1:])
