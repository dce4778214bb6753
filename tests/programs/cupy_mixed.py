"""A mixed CuPy workload that knows nothing of nvtxbridge."""

import cupy as cp
import cupyx
import cupyx.scipy.ndimage
import cupyx.scipy.sparse
import numpy as np
from cupyx import jit

x = cp.asarray(np.linspace(0, 1, 4096, dtype=np.float32))
m = cp.random.rand(64, 64, dtype=cp.float32) + cp.eye(64, dtype=cp.float32) * 64
generated = cp.random.default_rng(1).standard_normal(4096)

y = cp.sin(x) * 2 + x
y.sum(), cp.max(y), y.mean(), m.sum(axis=1), y.argmin(), y.var(), cp.linalg.norm(y)
cp.sort(y), y.argsort(), cp.unique(y), cp.median(y), cp.histogram(y, 16)
cp.cumsum(y), m.cumsum(axis=0)
y[y > 1], y[cp.arange(0, 100, 3)], cp.where(y > 1, x, y), cp.nonzero(y > 2), cp.concatenate([x, y, x])
y[y > 2] = 0
m @ m, cp.dot(m, m[0]), cp.einsum("ij,jk", m, m)
solution = cp.linalg.solve(m, m[0])
cp.linalg.cholesky(m @ m.T)
sparse = cupyx.scipy.sparse.csr_matrix(m * (m > 0.9))
sparse @ m[0], sparse @ sparse, sparse.T.tocsr()
cp.fft.ifft(cp.fft.fft(y)), cp.fft.rfft2(m)
cupyx.scipy.ndimage.gaussian_filter(m, 1.5), cupyx.scipy.ndimage.label(m > 0.5)

cp.ElementwiseKernel("T a", "T b", "b = a * a", "squared")(x)
cp.ReductionKernel("T a", "T b", "a * a", "a + b", "b = a", "0", "sum_of_squares")(x)
cp.RawKernel('extern "C" __global__ void fill(float *a) { a[threadIdx.x] = 1; }', "fill")((1,), (32,), (y,))
source = "template <class T> __global__ void scale(T *a) { a[threadIdx.x] *= 2; }"
cp.RawModule(code=source, name_expressions=["scale<float>"]).get_function("scale<float>")((1,), (32,), (y,))


@cp.fuse()
def fused(a, b):
    return a * b + a


@cp.fuse()
def fused_reduction(a):
    return a - cp.sum(a, axis=0)


@jit.rawkernel()
def jitted(a):
    a[jit.threadIdx.x] += 1


fused(x, y), fused_reduction(m)
jitted[1, 32](y)
print("result:", float(y[0]), bool(cp.allclose(m @ solution, m[0], atol=1e-3)))
