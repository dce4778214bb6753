"""`numba_cuda_app.py numba|numba_cuda_mlir`: the same kernels on either package."""

import importlib
import sys

import numpy as np

cuda = importlib.import_module(f"{sys.argv[1]}.cuda")


@cuda.jit
def bump(values):
    values[cuda.grid(1)] += 1


values, stream = cuda.to_device(np.zeros(128 * 32, "f4")), cuda.stream()
bump[128, 32](values)
cuda.synchronize()
bump[128, 32, stream](values)
bump[128, 32, stream](values)
stream.synchronize()
print("result:", values.copy_to_host()[0])
