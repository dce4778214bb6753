"""A Flax model's training, and jitted functions with loops, branches and several compilations."""

import jax
import jax.numpy as jnp
import optax
from flax import linen as nn
from jax import lax

import nvtxbridge


class Block(nn.Module):
    @nn.compact
    def __call__(self, x):
        hidden = nn.Dense(512, name="up")(x)  # site: up
        hidden = nn.softmax(hidden)  # site: softmax
        return nn.Dense(256, name="down")(hidden)  # site: down


class Net(nn.Module):
    @nn.compact
    def __call__(self, images):
        x = nn.Conv(256, (3, 3), name="stem")(images)  # site: stem
        for index in range(2):
            x = Block(name=f"layers_{index}")(x)
        return x


@jax.jit
def train_step(weights, images):
    def loss(weights):
        return jnp.square(net.apply(weights, images)).mean()  # site: loss

    updates, _ = sgd.update(jax.grad(loss)(weights), sgd.init(weights))  # site: update
    return optax.apply_updates(weights, updates)  # site: apply


@jax.jit
def solve(matrix, x, rounds):
    def even(x):
        return x / jnp.abs(x).max()  # site: even

    def odd(x):
        return jnp.cos(x @ x)  # site: odd

    def body(state):
        index, x = state
        with jax.named_scope("product"):
            x = matrix @ x  # site: product
        return index + 1, lax.cond(index % 2 == 0, even, odd, x)

    return lax.while_loop(lambda state: state[0] < rounds, body, (0, x))[1]


@jax.jit
def stack(x, matrices):
    def layer(x, matrix):
        with jax.named_scope("scanned"):
            return x @ matrix, None  # site: scanned

    return lax.scan(layer, x, matrices)[0]


def twice(x):
    if x.ndim == 1:
        return jnp.sort(x)  # site: vector
    return x @ x  # site: matrix


net, sgd, images = Net(), optax.sgd(0.01), jnp.ones((8, 32, 32, 32))
shapes = jax.eval_shape(net.init, jax.random.key(0), images)
weights = jax.tree.map(lambda shape: jnp.full(shape.shape, 0.01), shapes)
matrix, matrices, vector = jnp.ones((512, 512)), jnp.ones((4, 512, 512)), jnp.ones(512)
variants = [jax.jit(twice), jax.jit(twice).lower(matrix).compile()]
for step in range(4):
    with nvtxbridge.region("step" if step else "first step"):
        weights = train_step(weights, images)
        results = solve(matrix, matrix, 5), stack(matrix, matrices), variants[0](vector), variants[1](matrix)
        jax.block_until_ready((weights, results))
