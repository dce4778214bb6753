"""torch_profiled.py [FOLDER]: trains a small model, and replays a graph if there is a GPU.

With a folder, PyTorch's own profiler writes each rank's trace there, and its own totals.
Without one, the steps have NVTX ranges."""

import contextlib
import json
import os
import sys
from pathlib import Path

import torch
from torch import distributed, nn

STEPS = 3
device = "cuda" if torch.cuda.is_available() else "cpu"
rank = int(os.environ.get("RANK", "0"))
is_traced = len(sys.argv) > 1
region = torch.profiler.record_function if is_traced else torch.cuda.nvtx.range

model = nn.Sequential(nn.Linear(512, 512), nn.GELU(), nn.Linear(512, 8)).to(device)
if "RANK" in os.environ:
    os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")  # to share one GPU
    distributed.init_process_group("nccl" if device == "cuda" else "gloo")
    model = nn.parallel.DistributedDataParallel(model)
batch, counter = torch.randn(256, 512), torch.zeros(1024, device=device)
if device == "cuda":
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        counter.add_(1).sqrt_()


def step():
    with region("forward"):
        loss = model(batch.to(device)).square().mean()
    with region("backward"):
        loss.backward()
    if device == "cuda":
        with region("replay"):
            graph.replay()
    return loss.item()


step()
with torch.profiler.profile(with_stack=True) if is_traced else contextlib.nullcontext() as profiler:
    for _ in range(STEPS):
        step()
if is_traced:
    profiler.export_chrome_trace(os.path.join(sys.argv[1], f"rank{rank}.pt.trace.json.gz"))
    times = {event.key: [event.count, event.self_device_time_total] for event in profiler.key_averages()}
    Path(sys.argv[1], f"rank{rank}.times.json").write_text(json.dumps(times))
if "RANK" in os.environ:
    del model
    distributed.destroy_process_group()
