"""A GAN with two optimizers, which calls empty_cache() after each update to "save memory"."""

import torch
from nets import mlp
from timing import FIXED, timed
from torch.nn.functional import softplus

BATCH = 32768
ON_GPU = {"device": "cuda", "dtype": torch.bfloat16}

G, D = mlp(128, 2048, 2048, 2048, 256).to(**ON_GPU), mlp(256, 2048, 2048, 2048, 1).to(**ON_GPU)
opt_g, opt_d = (torch.optim.Adam(net.parameters(), 2e-4, betas=(0.5, 0.999)) for net in (G, D))
real = torch.randn(BATCH, 256).to(**ON_GPU)


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if not FIXED:
        torch.cuda.empty_cache()


for _ in timed(20, torch.cuda.synchronize):
    fake = G(torch.randn(BATCH, 128, **ON_GPU))
    update(opt_d, softplus(-D(real)).mean() + softplus(D(fake.detach())).mean())
    update(opt_g, softplus(-D(fake)).mean())
