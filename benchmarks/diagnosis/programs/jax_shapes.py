"""Scores lists of candidates with a Flax network. Each list has another length, so each is compiled for."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from timing import FIXED, timed

BATCH = 200_000


class Ranker(nn.Module):
    @nn.compact
    def __call__(self, items):
        x = nn.Embed(1000, 4096, dtype=jnp.bfloat16)(items)
        for _ in range(8):
            x = nn.relu(nn.Dense(4096, dtype=jnp.bfloat16)(x))
        return x.mean(-1, dtype=jnp.float32)


model = Ranker()
params = jax.jit(model.init)(jax.random.key(0), np.zeros(1, np.int32))
score = jax.jit(model.apply)
chance = np.random.default_rng(0)
best = []

for step in timed(8, lambda: None):  # each step waits for its own result
    count = BATCH - 8 * (step + 1)
    items = chance.integers(0, 1000, count, np.int32)
    if FIXED:
        items = np.pad(items, (0, BATCH - count))
    best.append(np.asarray(score(params, items))[:count].argmax())
