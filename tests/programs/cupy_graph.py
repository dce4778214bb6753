"""A CuPy graph with two kernels, a copy and a fill. `heavy` runs once by itself and 20 times in the graph."""

import cupy as cp

import nvtxbridge

heavy = cp.ElementwiseKernel("T a", "T b", "b = a; for (int k = 0; k < 500; k++) b = sin(b) + a", "heavy")
light = cp.ElementwiseKernel("T a", "T b", "b = a + 1", "light")

with cp.cuda.Stream(non_blocking=True) as stream:
    x, y, z = (cp.ones(1 << 20, cp.float32) for _ in range(3))
    heavy(x, y), light(y, z)
    stream.synchronize()

    with nvtxbridge.region("build"):
        stream.begin_capture()
        with nvtxbridge.region("physics"):
            heavy(x, y)
            z.data.copy_from_device_async(y.data, y.nbytes, stream)
        light(z, y)
        z.data.memset_async(0, z.nbytes, stream)
        graph = stream.end_capture()

    with nvtxbridge.region("replay"):
        for _ in range(20):
            with nvtxbridge.region("step"):
                graph.launch(stream)
        stream.synchronize()
