"""Relaxes a field, and then clips it with a kernel that loops over the field in a few blocks."""

import cupy as cp
from timing import FIXED, timed

SIZE = 1 << 25
clip = cp.RawKernel(
    r"""extern "C" __global__ void clip(float *field, int size) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < size; i += gridDim.x * blockDim.x)
        field[i] = fminf(field[i], 2.0f);
}""",
    "clip",
)
field, source = cp.ones(SIZE, cp.float32), cp.ones(16 * SIZE, cp.float32)

for _ in timed(20, cp.cuda.runtime.deviceSynchronize):
    source *= 0.99
    field += source[:SIZE]
    clip((SIZE // 1024 if FIXED else 8,), (1024,), (field, cp.int32(SIZE)))
