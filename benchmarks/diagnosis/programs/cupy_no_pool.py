"""Moves many damped oscillators. CuPy's memory pool is off, so each temporary array is allocated and freed."""

import cupy as cp
from timing import FIXED, timed

SIZE = 48_000_000

if not FIXED:
    cp.cuda.set_allocator(None)
position = cp.arange(SIZE, dtype=cp.float32) * (1 / SIZE)
velocity = cp.zeros_like(position)

for _ in timed(40, cp.cuda.runtime.deviceSynchronize):
    force = position * position * position - position - 0.1 * velocity
    velocity = velocity + 0.01 * force
    position = position + 0.01 * velocity
