"""A CuPy program that has NVTX ranges of its own, in several domains, around and between the bridge's."""

import contextlib

import cupy as cp
import nvtx

import nvtxbridge

scale = cp.ElementwiseKernel("T a", "T b", "b = 2 * a", "scale")
shift = cp.ElementwiseKernel("T a", "T b", "b = a + 1", "shift")


@contextlib.contextmanager
def phase(name):
    with nvtxbridge.region(name):
        yield


x = cp.arange(4096, dtype=cp.float32)
with nvtxbridge.region("all"):
    for _ in range(3):
        with nvtx.annotate("epoch"):
            with nvtx.annotate("load", domain="io"):
                shift(x, x)
            with phase("train"), nvtx.annotate("forward", domain="model"):
                scale(x, x)
                cp.sort(x)  # Thrust and CUB push ranges inside the bridge's
            nvtx.mark("saved", domain="io")
    checking = nvtx.start_range("check")
    shift(x, x)
    nvtx.end_range(checking)
    cp.cuda.Device().synchronize()
