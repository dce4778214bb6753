"""Evaluates a classifier of audio clips. It fills the confusion matrix on the host, one number at a time."""

import torch
from timing import FIXED, timed
from torch import nn

BATCH, CLASSES = 64, 10

torch.set_grad_enabled(False)
encoder = nn.Sequential(nn.Linear(1024, 4096), nn.GELU()).to("cuda", torch.bfloat16)
head = nn.Linear(4096, CLASSES).to("cuda", torch.bfloat16)
clips = torch.randn(BATCH, 1024, 1024, device="cuda", dtype=torch.bfloat16)
labels = torch.randint(CLASSES, (BATCH,)).to("cuda")
confusion = torch.zeros(CLASSES * CLASSES, dtype=torch.long, device="cuda") if FIXED else [0] * (CLASSES * CLASSES)

for _ in timed(25, torch.cuda.synchronize):
    guesses = head(encoder(clips).mean(1)).argmax(1)
    if FIXED:
        confusion.index_add_(0, labels * CLASSES + guesses, torch.ones_like(labels))
    else:
        for label, guess in zip(labels, guesses, strict=True):
            confusion[label.item() * CLASSES + guess.item()] += 1
