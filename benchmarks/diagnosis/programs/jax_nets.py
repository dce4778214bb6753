"""A network in plain JAX that several programs use."""

import jax
import jax.numpy as jnp
import numpy as np

rng = np.random.default_rng(0)


def init(*sizes):
    weights = [rng.standard_normal(sizes[i : i + 2], np.float32) / sizes[i] ** 0.5 for i in range(len(sizes) - 1)]
    return jax.device_put([(weight, np.zeros(weight.shape[1], np.float32)) for weight in weights])


def loss_fn(params, x):
    h = x.astype(jnp.bfloat16)
    for w, b in params:
        h = jnp.tanh(h @ w.astype(h.dtype) + b.astype(h.dtype))
    return jnp.mean((h - x) ** 2)


def sgd(params, x, lr):
    loss, grads = jax.value_and_grad(loss_fn)(params, x)
    return jax.tree.map(lambda p, g: p - lr * g, params, grads), loss
