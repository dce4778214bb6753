"""Smooths a signal through a tile in shared memory, for which it reserves far more room than it uses."""

import cupy as cp
from timing import FIXED, timed

SIZE, THREADS = 1 << 27, 256
smooth = cp.RawKernel(
    r"""extern "C" __global__ void smooth(const float4 *in, float4 *out) {
    extern __shared__ float tile[];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float4 own = in[i];
    tile[threadIdx.x] = own.x;
    __syncthreads();
    own.x = 0.5f * (own.x + tile[(threadIdx.x + 1) % blockDim.x]);
    out[i] = own;
}""",
    "smooth",
)
smooth.max_dynamic_shared_size_bytes = room = 4 * THREADS if FIXED else 160 << 10
signal, smoothed = cp.ones((2, 2 * SIZE), cp.float32)

for _ in timed(20, cp.cuda.runtime.deviceSynchronize):
    smooth((SIZE // 2 // THREADS,), (THREADS,), (signal, smoothed), shared_mem=room)
    cp.multiply(smoothed, 0.99, out=signal)
