"""Sums the rows of tiles in shared memory. Without padding, a column of the tile lies in one bank."""

import cupy as cp
from timing import FIXED, timed

SIZE = 1 << 25
row_sums = cp.RawKernel(
    r"""extern "C" __global__ void row_sums(const float *in, float *out) {
    __shared__ volatile float tile[32][WIDTH];
    int i = blockIdx.x * 1024 + threadIdx.y * 32 + threadIdx.x;
    tile[threadIdx.y][threadIdx.x] = in[i];
    __syncthreads();
    float sum = 0;
    for (int k = 0; k < 16; k++)
        sum += tile[threadIdx.x][(threadIdx.y + k) % 32];
    out[i] = sum / 16;
}""",
    "row_sums",
    options=(f"-DWIDTH={33 if FIXED else 32}",),
)
tiles, history = cp.ones(SIZE, cp.float32), cp.ones(16 * SIZE, cp.float32)

for _ in timed(20, cp.cuda.runtime.deviceSynchronize):
    row_sums((SIZE // 1024,), (32, 32), (tiles, history))
    history *= 0.99
