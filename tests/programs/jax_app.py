import functools

import jax
import jax.numpy as jnp
import numpy as np


@jax.jit
def square(values):  # jax.numpy has one too
    return jnp.cos(values) ** 2


@jax.jit
def step(values):
    return jnp.tanh(square(values))


def scale(factor, values):
    return factor * values


values = jax.device_put(np.arange(4, dtype="f4"))
for _ in range(3):
    values = step(values)
step(jax.device_put(np.ones(2, "f4")))
values = jnp.square(values + values)
jax.jit(functools.partial(scale, 2))(values)
ahead = jax.jit(jnp.sort).lower(values).compile()
ahead(values), ahead(values)
jax.make_jaxpr(lambda values: jnp.exp(step(values)))(values)
jax.eval_shape(square, values)
print(jax.vmap(square)(values))
