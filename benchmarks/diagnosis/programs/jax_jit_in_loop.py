"""Fits a Flax network to a signal while fading its frequencies in. Each step defines and compiles the encoding anew."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from timing import FIXED, timed

BATCH = 131072


class Field(nn.Module):
    @nn.compact
    def __call__(self, x):
        for _ in range(4):
            x = nn.relu(nn.Dense(4096, dtype=jnp.bfloat16)(x))
        return nn.Dense(8, dtype=jnp.bfloat16)(x)


def encode(points, progress):
    bands = jnp.arange(64)
    return jnp.sin(points * bands) * jnp.clip(64 * progress - bands, 0, 1)


@jax.jit
def train(params, state, features, targets):
    loss, grads = jax.value_and_grad(lambda params: optax.l2_loss(model.apply(params, features), targets).mean())(
        params
    )
    updates, state = optimizer.update(grads, state)
    return optax.apply_updates(params, updates), state, loss


model, optimizer = Field(), optax.sgd(1e-3)
params = jax.jit(model.init)(jax.random.key(0), np.zeros((1, 64), np.float32))
state = optimizer.init(params)
chance = np.random.default_rng(0)
points, targets = jax.device_put((chance.random((BATCH, 1), np.float32), chance.random((BATCH, 8), np.float32)))
compiled_encode = jax.jit(encode)
losses = []

for step in timed(10, lambda: None):  # each step waits for its own loss
    progress = (step + 1) / 20
    if FIXED:
        features = compiled_encode(points, progress)
    else:

        @jax.jit
        def encode_now(points, progress=progress):
            return encode(points, progress)

        features = encode_now(points)
    params, state, loss = train(params, state, features, targets)
    losses.append(float(loss))
