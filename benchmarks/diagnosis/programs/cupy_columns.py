"""Damps a matrix. Neighbouring threads take neighbouring rows, which are far apart in memory."""

import cupy as cp
from timing import FIXED, timed

SIDE = 1 << 13
damp = cp.RawKernel(
    r"""extern "C" __global__ void damp(const float *in, float *out, int side, int across, int down) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    int at = i % side * across + i / side * down;
    out[at] = 0.99f * in[at];
}""",
    "damp",
)
matrix, damped = cp.ones((2, SIDE, SIDE), cp.float32)
strides = map(cp.int32, (1, SIDE) if FIXED else (SIDE, 1))
arguments = (matrix, damped, cp.int32(SIDE), *strides)

for _ in timed(20, cp.cuda.runtime.deviceSynchronize):
    damp((SIDE * SIDE // 256,), (256,), arguments)
    matrix += damped
