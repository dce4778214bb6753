"""CuPy, numba-cuda and Triton in one program that knows nothing of nvtxbridge.

With the argument "strided", neighbouring threads of `smooth` touch distant cells, which a profile should reveal.
"""

import sys

import cupy
import torch
import triton
import triton.language as tl
from numba import cuda

CELLS = 1 << 24
BLOCK = 256


@cuda.jit
def smooth(source: cupy.ndarray, target: cupy.ndarray, stride: int) -> None:
    i = cuda.grid(1) * stride % CELLS
    target[i] = (source[max(i - 1, 0)] + source[i] + source[min(i + 1, CELLS - 1)]) / 3


@triton.jit
def clamp(values, block: tl.constexpr):
    places = values + tl.program_id(0) * block + tl.arange(0, block)
    tl.store(places, tl.minimum(tl.load(places), 0.5))


stride = 4099 if "strided" in sys.argv else 1
field = cupy.linspace(0, 1, CELLS, dtype=cupy.float32)
spare = cupy.empty_like(field)
for _ in range(10):
    smooth[CELLS // BLOCK, BLOCK](field, spare, stride)
    clamp[(CELLS // 1024,)](torch.from_dlpack(spare), 1024)
    field = cupy.sqrt(spare)
print(f"mean: {float(field.mean()):.4f}")
