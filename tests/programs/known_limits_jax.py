"""Jitted functions with one large kernel each. It prints the FLOP and the bytes that XLA counts for them."""

import json

import jax
import jax.numpy as jnp


def product(a):
    return a @ a


def update(a, b):
    return jnp.maximum(a * b, 0) + 1


def convolution(images, weights):
    return jax.lax.conv_general_dilated(images, weights, (1, 1), "VALID", dimension_numbers=("NHWC", "OHWI", "NHWC"))


counted = {}
for function, shapes, dtype in (
    (product, [(8192, 8192)], jnp.bfloat16),
    (update, [(1 << 27,)] * 2, jnp.float32),
    (convolution, [(64, 66, 66, 256), (256, 3, 3, 256)], jnp.bfloat16),
):
    arguments, jitted = [jnp.ones(shape, dtype) for shape in shapes], jax.jit(function)
    for _ in range(4):
        jitted(*arguments).block_until_ready()
    analysis = jitted.lower(*arguments).cost_analysis() or jitted.lower(*arguments).compile().cost_analysis()
    counted[function.__name__] = {"flops": analysis.get("flops"), "bytes": analysis.get("bytes accessed")}
print(json.dumps(counted))
