"""A small transformer block's training, with an eager operation between the steps."""

import jax
import jax.numpy as jnp

import nvtxbridge


def loss(weights, tokens):
    query, key, value = (tokens @ weights[name] for name in "qkv")
    mixed = jax.nn.softmax(query @ key.swapaxes(1, 2) / 16) @ value
    return jnp.mean((jax.nn.gelu(mixed @ weights["up"]) @ weights["down"] - tokens) ** 2)


@jax.jit
def train_step(weights, tokens):
    value, gradients = jax.value_and_grad(loss)(weights, tokens)
    return jax.tree.map(lambda weight, gradient: weight - 0.01 * gradient, weights, gradients), value


seed = jax.random.key(0)
shapes = {"q": (256, 256), "k": (256, 256), "v": (256, 256), "up": (256, 1024), "down": (1024, 256)}
weights = {name: 0.02 * jax.random.normal(seed, shape) for name, shape in shapes.items()}
tokens = jax.random.normal(seed, (32, 512, 256))
weights, total = train_step(weights, tokens)
(total + total).block_until_ready()
with nvtxbridge.profile(), nvtxbridge.region("training"):
    for _ in range(10):
        weights, value = train_step(weights, tokens)
        total += value
    print(f"loss: {float(total):.1f}")
