"""Advances 48 coupled oscillators in each thread, with a limit on registers that leaves no room for them."""

import cupy as cp
from timing import FIXED, timed

SYSTEMS = 1 << 21
advance = cp.RawKernel(
    r"""extern "C" __global__ void advance(float *state, int systems, int rounds) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float own[48];
#pragma unroll
    for (int k = 0; k < 48; k++)
        own[k] = state[k * systems + i];
    for (int round = 0; round < rounds; round++) {
#pragma unroll
        for (int k = 0; k < 48; k++)
            own[k] = 0.5f * own[k] + 0.5f * own[(k + 7) % 48];
    }
#pragma unroll
    for (int k = 0; k < 48; k++)
        state[k * systems + i] = own[k];
}""",
    "advance",
    options=() if FIXED else ("--maxrregcount=32",),
)
state = cp.ones(48 * SYSTEMS, cp.float32)

for _ in timed(20, cp.cuda.runtime.deviceSynchronize):
    advance((SYSTEMS // 256,), (256,), (state, cp.int32(SYSTEMS), cp.int32(64)))
    state *= 0.99
