"""Trains a value network from a replay buffer. A Python loop updates the samples' priorities after each step."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from timing import FIXED, timed

BATCH = 65536


class Critic(nn.Module):
    @nn.compact
    def __call__(self, x):
        for _ in range(3):
            x = nn.relu(nn.Dense(4096, dtype=jnp.bfloat16)(x))
        return x.mean(-1, dtype=jnp.float32)


@jax.jit
def train(params, state, observations, returns):
    def loss(params):
        errors = model.apply(params, observations) - returns
        return jnp.mean(errors**2), errors

    grads, errors = jax.grad(loss, has_aux=True)(params)
    updates, state = optimizer.update(grads, state)
    return optax.apply_updates(params, updates), state, errors


def update_priorities(priorities, errors):
    if FIXED:
        priorities[:] = 0.9 * priorities + 0.1 * np.sqrt(np.abs(errors))
    else:
        for index, error in enumerate(errors):
            priorities[index] = 0.9 * priorities[index] + 0.1 * abs(error) ** 0.5


model, optimizer = Critic(), optax.adam(1e-4)
params = jax.jit(model.init)(jax.random.key(0), np.zeros((1, 64), np.float32))
state = optimizer.init(params)
chance = np.random.default_rng(0)
observations, returns = jax.device_put((chance.random((BATCH, 64), np.float32), chance.random(BATCH, np.float32)))
priorities = np.ones(BATCH, np.float32)

for _ in timed(16, lambda: None):  # each step waits for its own errors
    params, state, errors = train(params, state, observations, returns)
    update_priorities(priorities, np.asarray(errors))
