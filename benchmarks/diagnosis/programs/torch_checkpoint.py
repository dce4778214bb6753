"""Trains a transformer layer, and saves a checkpoint in every eighth step."""

import tempfile

import torch
from timing import FIXED, timed

BATCH = 64


def save_checkpoint(model):
    with tempfile.TemporaryFile() as file:
        torch.save(model.state_dict(), file)


model = torch.nn.TransformerEncoderLayer(1024, 16, 4096, dropout=0, batch_first=True).to("cuda")
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
inputs, targets = torch.randn(2, BATCH, 512, 1024, device="cuda")

for step in timed(40, torch.cuda.synchronize):
    with torch.autocast("cuda", torch.bfloat16):
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 8 == 7 and not FIXED:
        save_checkpoint(model)
save_checkpoint(model)
