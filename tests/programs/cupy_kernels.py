"""CuPy's kernels whose source is in this file. With an argument, only those that include none of CuPy's headers."""

import sys

import cupy

SOURCE = r"""
#define NVTXBRIDGE_DEVICE_REGION(name)

__device__ float relax(float x, int rounds) {
    #pragma unroll 1
    for (int round = 0; round < rounds; round++)
        x = x * 0.999f + 1;  // site: relax
    return x;
}

extern "C" __global__ void quarter(float *values, int rounds) {
    float x = values[threadIdx.x];
    {
        NVTXBRIDGE_DEVICE_REGION("light");  // site: light
        x = relax(x, rounds);
    }
    values[threadIdx.x] = relax(x, 3 * rounds);
}
"""
TEMPLATE = """
template <class T> __global__ void third(T *values) {
    values[threadIdx.x] /= 3;  // site: third
}
"""

values = cupy.empty(1 << 22, cupy.float32)
cupy.RawKernel(SOURCE, "quarter")((1024,), (256,), (values, cupy.int32(500)))
module = cupy.RawModule(code=TEMPLATE, name_expressions=["third<float>"])
module.get_function("third<float>")((1024,), (256,), (values,))
if not sys.argv[1:]:
    cupy.ElementwiseKernel("T x", "T y", "y = sin(x) / (x + 2)", "wave")(values)  # site: wave
    cupy.ReductionKernel("T x", "T y", "x * x", "a + b", "y = sqrt(a)", "0", "length")(values)  # site: length
    cupy.sqrt(values)
