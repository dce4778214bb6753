"""Trains an autoencoder and logs its loss. Every eighth step collects Python's garbage."""

import gc

import torch
from timing import FIXED, timed
from torch import nn

BATCH = 65536

model = nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 4096), nn.GELU(), nn.Linear(4096, 1024))
model.to("cuda", torch.bfloat16)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
samples = torch.randn(BATCH, 1024, device="cuda", dtype=torch.bfloat16)
losses = []

for step in timed(32, torch.cuda.synchronize):
    loss = nn.functional.mse_loss(model(samples), samples)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
    if step % 8 == 7 and not FIXED:
        gc.collect()
