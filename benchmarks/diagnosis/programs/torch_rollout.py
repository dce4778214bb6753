"""Rolls a learned model of dynamics forward in time. Its kernels are shorter than their launches."""

import torch
from timing import FIXED, timed
from torch import nn

BATCH, HORIZON = 1024, 20


def roll_out(state):
    for _ in range(HORIZON):
        state = state + dynamics(state)
    return state


torch.set_grad_enabled(False)
dynamics = nn.Sequential(nn.LayerNorm(1024), nn.Linear(1024, 1024), nn.SiLU(), nn.Linear(1024, 1024))
dynamics.to("cuda", torch.bfloat16)
start = torch.randn(BATCH, 1024, device="cuda", dtype=torch.bfloat16)
graph = None

for _ in timed(40, torch.cuda.synchronize):
    if graph:
        graph.replay()
        continue
    end = roll_out(start)
    if FIXED:  # only now, since cuBLAS cannot start up during a capture
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            end = roll_out(start)
