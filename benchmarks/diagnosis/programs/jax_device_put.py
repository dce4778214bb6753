"""Each step puts a NumPy batch of 134 MB on the device, although the whole data set would fit there."""

import jax
import numpy as np
from jax_nets import init, rng, sgd
from timing import FIXED, timed

BATCH = 32768

train_step = jax.jit(sgd)
params = init(1024, 4096, 4096, 1024)
dataset = [rng.random((BATCH, 1024), np.float32) for _ in range(3)]
if FIXED:
    dataset = jax.device_put(dataset)
losses = []

for step in timed(30, lambda: jax.block_until_ready(params)):  # noqa: B023
    batch = jax.device_put(dataset[step % len(dataset)])
    params, loss = train_step(params, batch, 0.01)
    losses.append(float(loss))
