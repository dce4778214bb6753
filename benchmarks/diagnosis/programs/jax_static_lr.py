"""The learning rate is a static argument, so each of its decays compiles the step again."""

import jax
import numpy as np
from jax_nets import init, rng, sgd
from timing import FIXED, timed

BATCH = 131072

train_step = jax.jit(sgd, static_argnames=() if FIXED else "lr")
params = init(1024, 8192, 1024)
x = jax.device_put(rng.random((BATCH, 1024), np.float32))
losses = []

for step in timed(36, lambda: jax.block_until_ready(params)):  # noqa: B023
    params, loss = train_step(params, x, lr=0.1 * 0.5 ** (step // 12))
    losses.append(float(loss))
